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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-gateway
  labels: {{- nindent 4 $labels }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: memlane-gateway
  labels: {{- nindent 4 $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: memlane-gateway}
subjects:
  - {kind: ServiceAccount, name: memlane-node, namespace: {{ $namespace }}}
{{- $ours := list "memlane-gateway" }}
{{- range list
  (dict "name" "node" "resources" (list "secrets") "names" (append $ours .Values.gateway.tlsSecret | compact) "verbs" (list "list" "watch"))
  (dict "name" "operator" "resources" (list "secrets" "configmaps") "names" $ours "verbs" (list "get" "update"))
  (dict "name" "client" "resources" (list "configmaps") "names" $ours "verbs" (list "get" "list" "watch"))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: memlane-gateway-{{ .name }}
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
rules:
  - {apiGroups: [""], resources: {{ toJson .resources }}, resourceNames: {{ toJson .names }}, verbs: {{ toJson .verbs }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: memlane-gateway-{{ .name }}
  namespace: {{ $namespace }}
  labels: {{- nindent 4 $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: memlane-gateway-{{ .name }}}
subjects:
  {{- if eq .name "client" }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
  {{- else }}
  - {kind: ServiceAccount, name: memlane-{{ .name }}, namespace: {{ $namespace }}}
  {{- end }}
{{- end }}
{{- end }}
