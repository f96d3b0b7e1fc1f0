{{/* What `telemetry` adds to the node's pod. Each takes the chart's root. */}}

{{- define "memlane.telemetryEnv" -}}
{{- with .Values.telemetry.otlp }}
{{- if .endpoint }}
{{- $attributes := list "k8s.node.name=$(NODE_NAME)" }}
{{- range $key, $value := .resourceAttributes }}
  {{- $pair := printf "%s=%s" (urlquery $key) (include "memlane.text" $value | urlquery) }}
  {{- $attributes = append $attributes (replace "+" "%20" $pair) }}
{{- end }}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- {name: OTEL_RESOURCE_ATTRIBUTES, value: {{ join "," $attributes | quote }}}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .endpoint }}}
- {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ quote .protocol }}}
- {name: OTEL_EXPORTER_OTLP_COMPRESSION, value: {{ quote .compression }}}
- {name: OTEL_EXPORTER_OTLP_TIMEOUT, value: {{ int .timeoutMs | quote }}}
- {name: OTEL_METRIC_EXPORT_TIMEOUT, value: {{ int .timeoutMs | quote }}}
- {name: OTEL_METRIC_EXPORT_INTERVAL, value: {{ int .intervalMs | quote }}}
{{- /* A Secret that is missing must fail the export, and not keep the node from making calls. */}}
{{- with .headersSecret }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers, optional: true}}
{{- end }}
{{- if .caSecret }}
- {name: OTEL_EXPORTER_OTLP_CERTIFICATE, value: /etc/memlane-otlp/ca.crt}
{{- end }}
{{- if .clientSecret }}
- {name: OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE, value: /etc/memlane-otlp/tls.crt}
- {name: OTEL_EXPORTER_OTLP_CLIENT_KEY, value: /etc/memlane-otlp/tls.key}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "memlane.telemetryVolume" -}}
{{- with .Values.telemetry.otlp }}
{{- if or .caSecret .clientSecret }}
- name: otlp
  projected:
    sources:
      {{- with .caSecret }}
      - secret: {name: {{ quote . }}, optional: true, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
      {{- with .clientSecret }}
      - secret: {name: {{ quote . }}, optional: true, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "memlane.telemetryAnnotations" -}}
{{- with .Values.telemetry.prometheus }}
{{- if .enabled }}
{{- dict "prometheus.io/scrape" "true" "prometheus.io/port" (int .port | toString) | toJson }}
{{- else }}{}{{ end }}
{{- end }}
{{- end }}
