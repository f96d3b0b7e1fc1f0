{{- with .Values.telemetry.prometheus }}
{{- if .podMonitor.enabled }}
{{- if not .enabled }}
{{- fail "telemetry.prometheus.podMonitor.enabled is true and telemetry.prometheus.enabled is not; set both" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: memlane-node
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (include "memlane.labels" (list $ "node") | fromYaml) .podMonitor.labels | include "memlane.strings" }}
spec:
  selector:
    matchLabels: {{- include "memlane.selector" "node" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
