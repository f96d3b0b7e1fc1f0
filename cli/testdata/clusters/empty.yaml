# A cluster without memlane, in which not everything suits it.
- {apiVersion: v1, kind: Namespace, metadata: {name: vision, labels: {pod-security.kubernetes.io/enforce: restricted}}}
- apiVersion: v1
  kind: Node
  metadata: {name: node1}
  status:
    allocatable: {hugepages-2Mi: 4Gi}
    nodeInfo: {operatingSystem: linux, containerRuntimeVersion: "containerd://2.1.0", kernelVersion: 6.8.0-45-generic}
- apiVersion: v1
  kind: Node
  metadata: {name: node2}
  status: {nodeInfo: {operatingSystem: linux, containerRuntimeVersion: "cri-o://1.34.0", kernelVersion: 6.8.0}}
- apiVersion: v1
  kind: Node
  metadata: {name: node3}
  status: {nodeInfo: {operatingSystem: linux, containerRuntimeVersion: "containerd://1.6.20", kernelVersion: 5.10.0-32-amd64}}
