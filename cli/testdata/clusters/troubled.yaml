# What goes wrong. These objects replace those of the same name in installed.yaml.
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {namespace: memlane-system, name: memlane-node, labels: &node {app.kubernetes.io/name: memlane, app.kubernetes.io/component: node}}
  status: {numberReady: 2, desiredNumberScheduled: 3}
- apiVersion: v1
  kind: Pod
  metadata: {namespace: memlane-system, name: memlane-node-x, labels: *node}
  status: {containerStatuses: [{name: sidecar, image: "localhost/memlane:1", state: {waiting: {reason: ImagePullBackOff}}}]}
- {apiVersion: v1, kind: Node, metadata: {name: node2}}
- apiVersion: memlane.io/v1alpha1
  kind: OffloadNode
  metadata: {name: node2}
  status:
    heartbeatTime: NOW
    version: 0.0.1
    engine: cpu
    pods: 1
    pool: {limit: 8Gi, used: 1Gi, hugepages: fallback}
    queues: [{name: wq0.0, state: failed, problem: the device has halted, remedy: reset it}]
    services: [{namespace: vision, name: detector, clients: 1}, {namespace: vision, name: tracker, replicas: 1, clients: 1, refusedClients: 1}]
    conditions:
      - {type: Ready, status: "True"}
      - {type: Hugepages, status: "False", message: "the node has no free hugepages; reserve some"}
      - {type: Gateway, status: "False", reason: PeersUnreachable, message: "the gateway cannot reach node1; open its port"}
- apiVersion: memlane.io/v1alpha1
  kind: OffloadNode
  metadata: {name: node3}
  status:
    heartbeatTime: "2026-01-01T00:00:00Z"
    version: RELEASE
    engine: cpu
    pool: {limit: 8Gi, used: "0", hugepages: active}
    services: [{namespace: vision, name: detector, replicas: 1}]
    conditions: [{type: Ready, status: "True"}]
- apiVersion: memlane.io/v1alpha1
  kind: OffloadPolicy
  metadata: {namespace: vision, name: gpu, creationTimestamp: "2026-02-01T00:00:00Z"}
  spec: {selector: {matchLabels: {tier: gpu}}}
  status:
    conditions:
      - type: Conflicted
        status: "True"
        message: it does not govern Deployment/detector (detector is as specific, and older); make one selector more specific, or merge the policies
- apiVersion: v1
  kind: Event
  metadata: {namespace: vision, name: refusal}
  involvedObject: {kind: ReplicaSet, namespace: vision, name: loader-5f}
  reason: FailedCreate
  lastTimestamp: NOW
  message: 'Error creating: admission webhook "pods.memlane.io" denied the request: memlane.io/inject: "enable" is not valid; use enabled or disabled'
- {apiVersion: v1, kind: Pod, metadata: {namespace: vision, name: plain}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: vision, name: opted-out, annotations: {memlane.io/inject: disabled}}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: vision, name: mistyped, annotations: {memlane.io/inject: enable, memlane.io/dsa: "yes"}}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: vision, name: early, annotations: {memlane.io/inject: enabled}}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: vision, name: misplaced-7d, annotations: {memlane.io/inject: enabled}}}
- apiVersion: v1
  kind: Pod
  metadata: {namespace: vision, name: misplaced, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: misplaced-7d, controller: true}]}
- apiVersion: v1
  kind: Pod
  metadata: {namespace: vision, name: pending, annotations: {memlane.io/inject: enabled, memlane.io/dsa: dedicated}}
  spec: {containers: &slotted [{name: main, resources: {limits: {memlane.io/ipc: 1}}}]}
  status:
    conditions:
      - {type: PodScheduled, status: "False", message: "0/3 nodes are available: 3 Insufficient memlane.io/dsa-dedicated. preemption: not helpful."}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: vision
    name: apart
    annotations: {memlane.io/serve: camera, memlane.io/colocate: detector, memlane.io/policy: gone}
  spec: {nodeName: node2, containers: *slotted}
