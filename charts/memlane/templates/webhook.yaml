{{- /* CEL fragments. The API server evaluates them, so pods without memlane never need the operator. */}}
{{- $new := "(has(object.metadata.annotations) ? object.metadata.annotations : {})" }}
{{- $old := "(has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {})" }}
{{- $labels := "(has(object.metadata.labels) ? object.metadata.labels : {})" }}
{{- $containers := "(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))" }}
{{- $hasSlot := print $containers ".exists(c, has(c.resources) && has(c.resources.limits) && 'memlane.io/ipc' in c.resources.limits)" }}
{{- $hasKey := printf "(%s.exists(k, k.lowerAscii().startsWith('memlane.io/')) || %s.exists(k, k.startsWith('memlane.io/')))" $new $labels }}
{{- $optsOut := printf "(('memlane.io/inject' in %[1]s ? %[1]s['memlane.io/inject'] : 'memlane.io/inject' in %[2]s ? %[2]s['memlane.io/inject'] : '').trim().lowerAscii() in ['disabled', 'false'])" $new $labels }}
{{- $changesKey := printf "(%[1]s.exists(k, k.startsWith('memlane.io/') && !(k in %[2]s && %[2]s[k] == %[1]s[k])) || %[2]s.exists(k, k.startsWith('memlane.io/') && !(k in %[1]s)))" $new $old }}

{{- define "memlane.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
reinvocationPolicy: IfNeeded
timeoutSeconds: 10
clientConfig:
  service: {name: memlane-operator, namespace: {{ .Release.Namespace | quote }}, path: /inject, port: 443}
{{- end }}
# The operator fills in this Secret and each caBundle, so an upgrade leaves them alone.
apiVersion: v1
kind: Secret
metadata:
  name: memlane-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: memlane
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
webhooks:
  - name: pods.memlane.io
    {{- include "memlane.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
      # A write to the status can change annotations too. The kubelet's change none, so they never match.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE], scope: Namespaced}
    matchConditions:
      - name: pod-asks-for-memlane
        expression: {{ printf "request.operation == 'CREATE' ? (%s || (%s && !%s)) : %s" $hasSlot $hasKey $optsOut $changesKey | quote }}

  - name: namespaces.memlane.io
    {{- include "memlane.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: memlane.io/inject, operator: Exists}
        - {key: memlane.io/inject, operator: NotIn, values: [disabled, Disabled, DISABLED, "false", "False", "FALSE"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
    matchConditions:
      - name: pod-says-nothing-itself
        expression: {{ printf "!%s && !%s" $hasSlot $hasKey | quote }}

  # The API server copies a binding's annotations to its pod. The default scheduler's have none, so they never match.
  - name: bindings.memlane.io
    {{- include "memlane.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: binding-has-memlane-annotations
        expression: {{ printf "%s.exists(k, k.startsWith('memlane.io/'))" $new | quote }}
