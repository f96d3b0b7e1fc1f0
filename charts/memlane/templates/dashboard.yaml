{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: memlane-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
  annotations: {{ include "memlane.strings" .Values.dashboard.service.annotations }}
spec:
  type: {{ .Values.dashboard.service.type }}
  selector: {{- include "memlane.selector" "operator" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: dashboard, appProtocol: https}
{{- /* The operator asks what a viewer may do. It can neither act as one nor update a policy's spec. */}}
{{- $authorize := `{apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}` }}
{{- $checkProofs := `{apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get]}` }}
{{- $readRuns := `{apiGroups: [memlane.io], resources: [benchmarkruns], verbs: [get, list, watch]}` }}
{{ include "memlane.grant" (list . "ClusterRole" "memlane-dashboard" "operator" $authorize $checkProofs $readRuns) }}
{{- range list "sign-in" "viewer" "editor" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-{{ . }}
  labels: {{- include "memlane.labels" (list $ "rbac") | nindent 4 }}
rules:
  # `memlane dashboard` and `memlane top` find the operator, prove who they are, and reach it.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [memlane], verbs: [get]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:memlane-dashboard:https"], verbs: [get]}
  {{- if ne . "sign-in" }}
  - {apiGroups: [memlane.io], resources: [offloadpolicies, offloadnodes, benchmarkruns], verbs: [get, list, watch]}
  {{- end }}
  {{- if eq . "editor" }}
  - {apiGroups: [memlane.io], resources: [offloadpolicies], verbs: [update, patch]}
  {{- end }}
{{- end }}
{{- range $value, $role := dict "signIn" "sign-in" "viewers" "viewer" "editors" "editor" }}
{{- with get $.Values.dashboard $value }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: memlane-{{ $role }}
  labels: {{- include "memlane.labels" (list $ "rbac") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: memlane-{{ $role }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
