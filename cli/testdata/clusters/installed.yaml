# A working installation on two nodes. NOW and RELEASE are filled in.
- {apiVersion: v1, kind: Namespace, metadata: {name: vision}}
- {apiVersion: v1, kind: Node, metadata: {name: node1}, status: {allocatable: {memlane.io/ipc: "110"}}}
- {apiVersion: v1, kind: Node, metadata: {name: node2}, status: {allocatable: {memlane.io/ipc: "110"}}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {namespace: memlane-system, name: memlane-operator, labels: {app.kubernetes.io/name: memlane, app.kubernetes.io/component: operator}}
  spec: {replicas: 2}
  status: {readyReplicas: 2}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {namespace: memlane-system, name: memlane-node, labels: {app.kubernetes.io/name: memlane, app.kubernetes.io/component: node}}
  status: {numberReady: 2, desiredNumberScheduled: 2}
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: memlane, labels: {app.kubernetes.io/name: memlane}}
  webhooks: [{name: pods.memlane.io, clientConfig: {caBundle: Y2VydA==}}]
- apiVersion: memlane.io/v1alpha1
  kind: OffloadNode
  metadata: {name: node1}
  status:
    heartbeatTime: NOW
    version: RELEASE
    engine: dsa
    pods: 3
    pool: {limit: 8Gi, used: 408Mi, hugepages: active}
    queues: [{name: wq0.0, state: healthy}]
    services: [{namespace: vision, name: detector, replicas: 1, clients: 2}]
    conditions: [{type: Ready, status: "True"}, {type: Hugepages, status: "True"}, {type: DSA, status: "True"}, {type: Gateway, status: "True", reason: Serving}]
- apiVersion: memlane.io/v1alpha1
  kind: OffloadNode
  metadata: {name: node2}
  status:
    heartbeatTime: NOW
    version: RELEASE
    engine: cpu
    pool: {limit: 8Gi, used: "0", hugepages: active}
    conditions:
      - {type: Ready, status: "True"}
      - {type: Hugepages, status: "True"}
      - {type: Gateway, status: "True", reason: Serving}
      - {type: DSA, status: "False", message: "the node has no DSA device; nothing need be done"}
- apiVersion: memlane.io/v1alpha1
  kind: OffloadPolicy
  metadata: {namespace: vision, name: detector, creationTimestamp: "2026-01-01T00:00:00Z"}
  spec:
    selector: {matchLabels: {app: detector}}
    delivery: isolated
    memory: {quota: 4Gi}
    allow: [{namespace: ingest, serviceAccount: loader}, {namespace: batch}]
  status: {pods: 1, workloads: [{kind: Deployment, name: detector, pods: 1, reason: Selected}]}
- apiVersion: memlane.io/v1alpha1
  kind: OffloadPolicy
  metadata: {namespace: vision, name: everyone}
  spec: {selector: {}, pipelineDepth: 1024}
  status: {workloads: [{kind: Deployment, name: detector, overriddenBy: [detector]}]}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: vision
    name: detector-1
    labels: {app: detector, tier: gpu, memlane.io/injected: "true"}
    annotations: {memlane.io/serve: detector, memlane.io/workload: Deployment/detector}
  spec: {nodeName: node1, containers: [{name: main, resources: {limits: {memlane.io/ipc: 1}}}, {name: metrics}]}
