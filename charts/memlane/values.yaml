# `make images` writes dist/images/memlane.yaml, which sets repository and tag.
image:
  repository: localhost/memlane
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The pod on each node: sidecar, agent, device plugin and the gateway's Envoy.
node:
  pool:
    # The ceiling on shared memory for the node's pods. The sidecar's memory limit follows from it.
    size: 8Gi
    # How much of the node's 2 MiB hugepages to request. With 0 the pool uses ordinary pages.
    # A node that has fewer cannot run the pod.
    hugepages: 0
    # When the hugepages run out: false goes on with ordinary pages, true makes senders wait.
    hugepagesOnly: false
    # How much a namespace may hold of what others leave, and a pod of its namespace's part.
    sharePercent: 80
  # How many containers on a node can use memlane without a DSA queue.
  slots: 110

  dsa:
    # Offers the node's DSA queues to pods. It makes the sidecar and the device plugin privileged.
    enabled: false
    # The most containers that are given one shared queue.
    podsPerQueue: 32
    # How many of those are kept for pods that ask for memlane.io/dsa-shared. Unset means a quarter.
    # reservedPerQueue: 8
    # false gives a queue only to pods that ask for one.
    queueWithSlot: true
    # Where containerd reads CDI files. Empty turns CDI off.
    cdiDir: /var/run/cdi
    # To try DSA without hardware: a directory on the node with made-up sys and dev trees.
    madeUpRoot: ""
    # Configures idle devices with accel-config. A device in use is never touched.
    provision:
      enabled: false
      # Such as [dsa0, dsa2]. Empty means all.
      devices: []
      # Queues on each device.
      sharedQueues: 1
      dedicatedQueues: 0
      blockOnFault: true
      # A power of two, from 4Ki. Lowered to what the device allows.
      maxTransfer: 2Gi

  # k3s has /run/k3s/containerd/containerd.sock.
  containerdSocket: /run/containerd/containerd.sock
  kubeletDir: /var/lib/kubelet
  # Of the sidecar: error, warn, info or debug.
  logLevel: info
  # Variables for the sidecar and for every container that has a slot, such as MEMLANE_DSA_SPLIT.
  extraEnv: {}
  # Variables for the device plugin alone.
  devicePluginEnv: {}

  resources:
    # The chart adds the hugepages and a memory limit. The scheduler sets aside only this request,
    # so raise it to the ordinary memory that the pool usually holds.
    sidecar:
      requests: {cpu: 100m, memory: 256Mi}
    agent:
      requests: {cpu: 10m, memory: 48Mi}
      limits: {memory: 256Mi}
    devicePlugin:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  podAnnotations: {}
  # Nodes that an upgrade replaces at a time: a number or a percentage.
  maxUnavailable: 1

# Nodes that differ. Each group has a nodeLabel and any key of `node`, and gets its own DaemonSet.
# A node with the labels of several groups belongs to the first by name. values-dsa.yaml is an example.
nodeGroups: {}
# true leaves nodes that are in no group without memlane.
onlyNodeGroups: false

# Where each node's sidecar sends its metrics. The dashboard and the tuner need none of this.
telemetry:
  otlp:
    # Your collector, such as http://collector.monitoring:4318. Empty exports nothing.
    endpoint: ""
    # http/protobuf or grpc.
    protocol: http/protobuf
    # none or gzip.
    compression: none
    intervalMs: 60000
    timeoutMs: 10000
    resourceAttributes: {}
    # Secrets in the release's namespace. This one has the key `headers`: key=value,key=value.
    headersSecret: ""
    # This has ca.crt, to trust in place of the public authorities.
    caSecret: ""
    # This has tls.crt and tls.key, for a collector that asks for them.
    clientSecret: ""
  prometheus:
    # Serves /metrics, without credentials, on each node's pod.
    enabled: false
    port: 9464
    # For the Prometheus operator.
    podMonitor:
      enabled: false
      labels: {}

dashboard:
  # false also ends `memlane top`. The tuner goes on.
  enabled: true
  # RBAC subjects, such as {kind: Group, name: sre}, that may see every namespace and node.
  viewers: []
  # Those that may also save policies.
  editors: []
  # Those that may open it from the CLI, and then see the namespaces whose policies they may list.
  signIn: []
  # The CLI needs no way in from outside. For an Ingress: the Service speaks HTTPS and takes bearer tokens.
  service:
    type: ClusterIP
    annotations: {}

# An Envoy in each node's pod, for calls between nodes and from HTTP and gRPC clients.
gateway:
  # With false, a client needs the SDK and a replica on its own node.
  enabled: true
  image:
    repository: envoyproxy/envoy
    tag: distroless-v1.40.2
    pullPolicy: IfNotPresent
  # A client's ServiceAccount token must be for one of these. Adding the API server's own admits every
  # pod's default token, which whoever sees it can also use against the API server.
  audiences: [memlane]
  # false leaves clients only the TLS port. Nodes always use mutual TLS.
  plaintext: true
  # A Secret with tls.crt and tls.key, in memlane's namespace, to show to clients in place of the
  # operator's certificate.
  tlsSecret: ""
  # How long a pod that is ending goes on serving, while clients move to other nodes. At most 25.
  drainSeconds: 5
  # Each connection is served by one of these threads.
  threads: 2
  # error, warn, info or debug. debug logs clients' tokens.
  logLevel: warn
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    # Envoy refuses new requests before its heap takes three quarters of this.
    limits: {memory: 1Gi}

operator:
  replicas: 2
  # The webhook's and the gateway's certificates are renewed well before this ends. At least 1m.
  certificateLifetime: 2160h
  # How long a policy that the operator made outlives its workload's last pod.
  unusedPolicyGrace: 10m
  # info or debug.
  logLevel: info
  # The limit is enough for 1,000 nodes and 10,000 workloads. In a large cluster, raise the requests.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 1Gi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  podAnnotations: {}

# For an installation of Grafana or of the Prometheus Operator, which finds these by their labels.
monitoring:
  grafanaDashboard:
    enabled: false
    # Empty is the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
  prometheusRule:
    enabled: false
    namespace: ""
    labels: {}
