{{- if .Values.gateway.enabled }}
{{- $labels := include "memlane.labels" (list . "gateway") }}
{{- $namespace := quote .Release.Namespace }}
apiVersion: v1
kind: Service
metadata:
  name: memlane-gateway
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
spec:
  selector: {{- include "memlane.selector" "node" | nindent 4 }}
  {{- /* Not internalTrafficPolicy, which would fail callers on a node whose own gateway is away. */}}
  {{- if semverCompare ">=1.34-0" .Capabilities.KubeVersion.Version }}
  trafficDistribution: PreferSameNode
  {{- else if semverCompare ">=1.31-0" .Capabilities.KubeVersion.Version }}
  trafficDistribution: PreferClose
  {{- end }}
  ports:
    {{- if .Values.gateway.plaintext }}
    - {name: http, port: 80, targetPort: http}
    {{- end }}
    - {name: https, port: 443, targetPort: https}
# The operator fills in these two, so an upgrade leaves them alone.
{{- range list "Secret" "ConfigMap" }}
---
apiVersion: v1
kind: {{ . }}
metadata:
  name: memlane-gateway
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
{{- end }}
{{- $checkTokens := `{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}` }}
{{- $secrets := list "memlane-gateway" .Values.gateway.tlsSecret | compact | toJson }}
{{- $readKeys := printf `{apiGroups: [""], resources: [secrets], resourceNames: %s, verbs: [list, watch]}` $secrets }}
{{- $renewKeys := `{apiGroups: [""], resources: [secrets, configmaps], resourceNames: [memlane-gateway], verbs: [get, update]}` }}
{{ include "memlane.grant" (list . "ClusterRole" "memlane-gateway" "node" $checkTokens) }}
{{ include "memlane.grant" (list . "Role" "memlane-gateway-node" "node" $readKeys) }}
{{ include "memlane.grant" (list . "Role" "memlane-gateway-operator" "operator" $renewKeys) }}
---
# Any client may read the certificates that it must trust.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: memlane-gateway-client
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [memlane-gateway], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: memlane-gateway-client
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: memlane-gateway-client}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
