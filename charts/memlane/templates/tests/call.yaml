# One annotated pod that calls itself, which takes the webhook, the device plugin, the agent and the sidecar.
apiVersion: v1
kind: Pod
metadata:
  name: memlane-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    memlane.io/serve: self-test
spec:
  restartPolicy: Never
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  tolerations: {{ toJson .Values.node.tolerations }}
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: test
      {{- include "memlane.image" . | nindent 6 }}
      command: [memlane-sidecar, self-test]
      securityContext: {{- include "memlane.confined" list | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 128Mi}
      terminationMessagePolicy: FallbackToLogsOnError
