{{- $labels := include "memlane.labels" (list . "monitoring") | fromYaml }}
{{- with .Values.monitoring.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: memlane-grafana-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{ include "memlane.strings" (merge dict $labels .labels) }}
data:
  memlane.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: memlane
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{ include "memlane.strings" (merge dict $labels .labels) }}
spec: {{ $.Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- end }}
