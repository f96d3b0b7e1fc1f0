{{/* The gateway's parts of a node's pod. Each takes the root context, and is empty with the gateway off. */}}

{{- define "memlane.envoyUID" }}47012{{ end }}

{{- define "memlane.gateway.sidecarArgs" }}
{{- if .Values.gateway.enabled }}
- --http-socket=/run/memlane-bridge/http.sock
- --peer-socket=/run/memlane-bridge/peer.sock
- --egress-socket=/run/memlane-egress/egress.sock
- --gateway-uid={{ include "memlane.envoyUID" . }}
{{- end }}
{{- end }}

{{- define "memlane.gateway.sidecarMounts" }}
{{- if .Values.gateway.enabled }}
- {name: bridge, mountPath: /run/memlane-bridge}
- {name: egress, mountPath: /run/memlane-egress, readOnly: true}
{{- end }}
{{- end }}

{{/* For the sidecar and Envoy. Requests keep coming until every node has dropped the endpoint. */}}
{{- define "memlane.gateway.drain" }}
{{- if and .Values.gateway.enabled .Values.gateway.drainSeconds }}
lifecycle:
  preStop: {sleep: {seconds: {{ int .Values.gateway.drainSeconds }}}}
{{- end }}
{{- end }}

{{- define "memlane.gateway.agentArgs" }}
{{- if .Values.gateway.enabled }}
- --gateway-ip=$(POD_IP)
- --gateway-namespace={{ .Release.Namespace }}
- {{ print "--gateway-audiences=" (join "," .Values.gateway.audiences) | quote }}
- --gateway-plaintext={{ .Values.gateway.plaintext }}
- --gateway-drain={{ int .Values.gateway.drainSeconds }}s
{{- with .Values.gateway.tlsSecret }}
- --gateway-tls-secret={{ . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "memlane.gateway.agentMounts" }}
{{- if .Values.gateway.enabled }}
- {name: envoy, mountPath: /run/memlane-envoy}
{{- end }}
{{- end }}

{{/* Each is mounted by two containers and no third, which is what keeps others from its sockets. */}}
{{- define "memlane.gateway.volumes" }}
{{- if .Values.gateway.enabled }}
- {name: bridge, emptyDir: {}}
- {name: egress, emptyDir: {}}
- {name: envoy, emptyDir: {}}
{{- end }}
{{- end }}

{{- define "memlane.gateway.container" }}
{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- $limit := include "memlane.bytes" (list "gateway.resources.limits.memory" (dig "limits" "memory" "" $gateway.resources)) | int64 }}
{{- if lt $limit 134217728 }}
{{- fail "gateway.resources.limits.memory leaves Envoy no room for its buffers; give 128Mi or more" }}
{{- end }}
{{- $bootstrap := .Files.Get "files/envoy.yaml" | fromYaml }}
{{- $_ := set (first $bootstrap.overload_manager.resource_monitors).typed_config "max_heap_size_bytes" (div (mul $limit 3) 4) }}
- name: envoy
  image: {{ printf "%s:%s" $gateway.image.repository (include "memlane.text" $gateway.image.tag) | quote }}
  imagePullPolicy: {{ $gateway.image.pullPolicy }}
  command: [envoy]
  args:
    - --concurrency
    - {{ int $gateway.threads | quote }}
    - --log-level
    - {{ $gateway.logLevel }}
    - --disable-hot-restart
    - --config-yaml
    - {{ toJson $bootstrap | quote }}
  ports:
    - {name: http, containerPort: 9480}
    - {name: https, containerPort: 9481}
    - {name: peers, containerPort: 9482}
    - {name: envoy-status, containerPort: 9483}
  securityContext:
    runAsNonRoot: true
    runAsUser: {{ include "memlane.envoyUID" . }}
    runAsGroup: {{ include "memlane.envoyUID" . }}
    {{- include "memlane.confined" list | nindent 4 }}
  resources: {{ toJson $gateway.resources }}
  # It listens only once it has its certificate, so a liveness probe could not tell waiting from
  # hanging. Envoy's own watchdog can.
  readinessProbe:
    httpGet: {path: /readyz, port: envoy-status}
    periodSeconds: 2
    timeoutSeconds: 5
  {{- include "memlane.gateway.drain" . | indent 2 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - {name: bridge, mountPath: /run/memlane-bridge, readOnly: true}
    - {name: egress, mountPath: /run/memlane-egress}
    - {name: envoy, mountPath: /run/memlane-envoy}
{{- end }}
{{- end }}
