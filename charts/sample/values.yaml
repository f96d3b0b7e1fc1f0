# `make images` writes dist/images/memlane-python.yaml, which sets repository and tag.
image:
  repository: localhost/memlane-python
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name that the server serves and the client calls.
service: brightness

server:
  replicas: 1
  uid: 1001
  nodeSelector: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

client:
  replicas: 1
  uid: 1002
  nodeSelector: {}
  # The payload is built in shared memory, which is charged to the sidecar and not to this limit.
  payloadMiB: 120
  intervalSeconds: 1
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
