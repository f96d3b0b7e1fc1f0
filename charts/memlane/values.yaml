# `make images` writes dist/images/memlane.yaml, which sets repository and tag.
image:
  repository: localhost/memlane
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The pod on each node: sidecar, agent and device plugin.
node:
  pool:
    # The ceiling on shared memory for the node's pods. The sidecar's memory limit follows from it.
    size: 8Gi
    # How much of the node's 2 MiB hugepages to request. With 0 the pool uses ordinary pages.
    # A node that has fewer cannot run the pod.
    hugepages: 0
    # When the hugepages run out: false goes on with ordinary pages, true makes senders wait.
    hugepagesOnly: false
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

operator:
  replicas: 2
  # The webhook's certificate is renewed well before this ends. At least 1m.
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
