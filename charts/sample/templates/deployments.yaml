{{- range $role := list "server" "client" }}
{{- $values := get $.Values $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {app: {{ $.Release.Name }}-{{ $role }}}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: {{ $.Release.Name }}-{{ $role }}}
      # These are all that memlane needs.
      annotations:
        {{- if eq $role "server" }}
        memlane.io/serve: {{ quote $.Values.service }}
        {{- else }}
        memlane.io/inject: enabled
        memlane.io/colocate-mode: required
        {{- end }}
        # On the server, this keeps an update's new pod on the node where the clients are.
        memlane.io/colocate: {{ quote $.Values.service }}
    spec:
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int $values.uid }}
        runAsGroup: {{ int $values.uid }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $role }}
          image: {{ printf "%s:%v" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [python, /samples/{{ $role }}.py, {{ quote $.Values.service }}]
          {{- if eq $role "server" }}
          # Ready once it serves, so that an update never leaves the clients without a replica.
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 1
          {{- else }}
          args: [--mebibytes={{ $values.payloadMiB }}, --interval={{ $values.intervalSeconds }}]
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $values.resources }}
{{- end }}
