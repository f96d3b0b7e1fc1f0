{{/* A role and its binding. Takes the root context, Role or ClusterRole, their name, the component that gets it, and each rule. */}}
{{- define "memlane.grant" -}}
{{- $root := index . 0 }}
{{- $kind := index . 1 }}
{{- $name := index . 2 }}
{{- $component := index . 3 }}
{{- $rules := slice . 4 }}
{{- range list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "memlane.labels" (list $root $component) | nindent 4 }}
{{- if eq . $kind }}
rules:
  {{- range $rules }}
  - {{ . }}
  {{- end }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: memlane-{{ $component }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
