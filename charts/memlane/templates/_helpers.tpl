{{/* Takes a component's name. The CLI finds an installation by these two labels. */}}
{{- define "memlane.selector" -}}
app.kubernetes.io/name: memlane
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "memlane.labels" -}}
{{- $root := first . -}}
{{ include "memlane.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "memlane.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (include "memlane.text" (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A scalar as text. Helm reads every number as a float, and would print 2000000 as 2e+06. */}}
{{- define "memlane.text" -}}
{{ kindIs "float64" . | ternary (int64 .) . }}
{{- end }}

{{/* A map whose values must be strings, such as a node selector given as --set KEY=true. */}}
{{- define "memlane.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}{{ $_ := set $strings $key (include "memlane.text" $value) }}{{ end }}
{{- toJson $strings }}
{{- end }}

{{/* Takes the root context, and the values of node or operator. */}}
{{- define "memlane.scheduling" -}}
{{- $values := last . -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
priorityClassName: {{ $values.priorityClassName | default "" | quote }}
nodeSelector: {{ include "memlane.strings" $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- end }}

{{/* A container's security context with nothing allowed. Takes the capabilities to add. */}}
{{- define "memlane.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
  {{- with . }}
  add: {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Takes a value's name and a size, and gives bytes. */}}
{{- define "memlane.bytes" -}}
{{- $size := include "memlane.text" (last .) | nospace }}
{{- $number := regexFind "^[0-9]+(\\.[0-9]+)?" $size }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := trimPrefix $number $size | trimSuffix "B" }}
{{- if not (and $number (hasKey $units $unit)) }}
{{- fail (printf "%s is %q, which is not a size; write it like 512Mi or 8Gi" (first .) (toString (last .))) }}
{{- end }}
{{- mulf $number (get $units $unit) | int64 }}
{{- end }}

{{/* Takes a value's name, a duration such as 1h30m and the fewest seconds allowed, and gives the duration. */}}
{{- define "memlane.duration" -}}
{{- $name := index . 0 }}
{{- $duration := index . 1 }}
{{- $least := index . 2 }}
{{- $seconds := 0.0 }}
{{- range regexFindAll "[0-9]+[hms]" $duration -1 }}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9]+" .) (get (dict "h" 3600 "m" 60 "s" 1) (regexFind "[hms]" .))) }}
{{- end }}
{{- if or (lt $seconds (float64 $least)) (gt $seconds 3.6e9) }}
{{- fail (printf "%s is %s; give from %ds to 1000000h" $name $duration $least) }}
{{- end }}
{{- $duration }}
{{- end }}

{{/* The probes of a container that has /healthz and /readyz on the named port. */}}
{{- define "memlane.httpProbes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
{{- end }}
