{{- $labels := include "memlane.labels" (list . "operator") }}
{{- $selector := include "memlane.selector" "operator" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- nindent 6 $selector }}
  # So that `helm install --wait` returns only once nodes route to the webhook.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  template:
    metadata:
      labels: {{- nindent 8 $labels }}
      annotations: {{ include "memlane.strings" .Values.operator.podAnnotations }}
    spec:
      {{- include "memlane.scheduling" (list . .Values.operator) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- nindent 14 $selector }}
      serviceAccountName: memlane-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          {{- include "memlane.image" . | nindent 10 }}
          command: [memlane-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            - --certificate-lifetime={{ include "memlane.duration" (list "operator.certificateLifetime" .Values.operator.certificateLifetime 60) }}
            - --unused-policy-grace={{ include "memlane.duration" (list "operator.unusedPolicyGrace" .Values.operator.unusedPolicyGrace 0) }}
            - --log-level={{ .Values.operator.logLevel }}
            {{- if .Values.gateway.enabled }}
            - --gateway=memlane-gateway
            {{- end }}
            - --memory-limit=$(MEMORY_LIMIT)
            {{- if not .Values.dashboard.enabled }}
            - --dashboard-address=0
            {{- end }}
          env:
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: telemetry, containerPort: 4318}
            - {name: dashboard, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          securityContext: {{- include "memlane.confined" list | nindent 12 }}
          resources: {{ toJson .Values.operator.resources }}
          {{- include "memlane.httpProbes" "health" | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  selector: {{- nindent 4 $selector }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- nindent 6 $selector }}
---
# The chart owns the leader's Lease, or one left by an uninstall would hold up the next installation.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
