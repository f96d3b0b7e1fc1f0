package v1alpha1

import (
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// OffloadNode reports the engines, queues, pool and calibration of the node that it is named after.
// The node's agent writes it, and the operator removes it with the node.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=oln,categories=memlane
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Gateway",type=string,JSONPath=`.status.conditions[?(@.type=="Gateway")].reason`
// +kubebuilder:printcolumn:name="Engine",type=string,JSONPath=`.status.engine`
// +kubebuilder:printcolumn:name="Hugepages",type=string,JSONPath=`.status.pool.hugepages`
// +kubebuilder:printcolumn:name="Used",type=string,JSONPath=`.status.pool.used`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.status.pool.limit`
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name="DSA",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="DSA")].message`
// +kubebuilder:printcolumn:name="Version",type=string,priority=1,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type OffloadNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Status OffloadNodeStatus `json:"status,omitzero"`
}

// StaleAfter is three missed heartbeats.
const StaleAfter = 3 * time.Minute

// IsStale reports whether the node's agent has stopped reporting, so that its status may no longer hold.
func (n *OffloadNode) IsStale(now time.Time) bool {
	return now.Sub(n.Status.HeartbeatTime.Time) > StaleAfter
}

// The conditions of an OffloadNode. A false one's message is the cause, then "; " and the remedy.
const (
	// NodeReady is true if the sidecar answers and has the node's policies.
	NodeReady = "Ready"
	// NodeHugepages is true if new segments get hugepages.
	NodeHugepages = "Hugepages"
	// NodeDSA is true if the sidecar has a healthy DSA queue.
	NodeDSA = "DSA"
	// NodeProvisioned is present, and false, while a DSA device is not as the chart's values ask.
	NodeProvisioned = "Provisioned"
	// NodeGateway is present if the node has a gateway, and true if that serves and reaches the others.
	NodeGateway = "Gateway"
)

// The reasons of the NodeGateway condition.
const (
	GatewayServing          = "Serving"
	GatewayNotServing       = "NotServing"
	GatewayPeersUnreachable = "PeersUnreachable"
)

// OffloadNodeStatus is what a node's sidecar last reported.
type OffloadNodeStatus struct {
	// When the agent last wrote this status. It does so at least once a minute.
	// +optional
	HeartbeatTime metav1.Time `json:"heartbeatTime,omitzero"`
	// The sidecar's release.
	Version string `json:"version,omitempty"`
	// What `engine: auto` uses for a large copy: cpu, dsa or dsa-model.
	Engine string `json:"engine,omitempty"`
	// How many pods are connected.
	// +optional
	Pods int32 `json:"pods"`
	// The node's shared memory.
	// +optional
	Pool NodePool `json:"pool,omitzero"`
	// The node's DSA work queues.
	// +listType=atomic
	Queues []NodeQueue `json:"queues,omitempty"`
	// What copies cost on this node.
	// +optional
	Calibration NodeCalibration `json:"calibration,omitzero"`
	// The services that have a replica or a client here.
	// +listType=atomic
	Services []NodeService `json:"services,omitempty"`
	// Where other nodes' gateways reach this one's, as IP:PORT. Empty if the gateway is off.
	GatewayAddress string `json:"gatewayAddress,omitempty"`
	// Ready, Hugepages, DSA, Gateway unless that is off and, if provisioning failed, Provisioned.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodePool is a node's shared memory.
type NodePool struct {
	// The ceiling on payload segments.
	Limit resource.Quantity `json:"limit"`
	// Payload segments that the kernel has not freed.
	Used resource.Quantity `json:"used"`
	// Whether new segments get hugepages, as `memlane status` words it.
	Hugepages string `json:"hugepages,omitempty"`
}

// NodeQueue is a DSA work queue.
type NodeQueue struct {
	// The queue, such as wq0.0.
	Name string `json:"name"`
	// Shared or dedicated.
	Mode string `json:"mode,omitempty"`
	// Whether it works: healthy, skipped, failed or stalled.
	State string `json:"state"`
	// Why it is not healthy.
	Problem string `json:"problem,omitempty"`
	// What to do about that.
	Remedy string `json:"remedy,omitempty"`
}

// NodeCalibration is what copies cost on a node.
type NodeCalibration struct {
	// Where the figures came from: measured, stored or built-in.
	Source string `json:"source,omitempty"`
	// The largest payload that is better copied through the cache than around it.
	CacheCrossoverBytes int64 `json:"cacheCrossoverBytes,omitempty"`
	// How many threads share a large copy by default.
	CopyThreads int32 `json:"copyThreads,omitempty"`
	// One fit for each way of copying.
	// +listType=atomic
	Paths []NodePath `json:"paths,omitempty"`
}

// NodePath is the cost of one way of copying.
type NodePath struct {
	// The engine that was measured. A dsa-model fit says nothing about hardware.
	Engine string `json:"engine"`
	// The submission path.
	Path string `json:"path"`
	// The fixed cost of a copy, in nanoseconds.
	FixedNanoseconds int64 `json:"fixedNanoseconds"`
	// The speed of a large copy.
	BytesPerSecond int64 `json:"bytesPerSecond"`
	// Smaller copies stay on the calling thread.
	ThresholdBytes int64 `json:"thresholdBytes"`
}

// NodeService is a service on one node.
type NodeService struct {
	// The service's namespace.
	Namespace string `json:"namespace"`
	// The service's name.
	Name string `json:"name"`
	// How many replicas here take calls.
	Replicas int32 `json:"replicas"`
	// How many clients here are registered.
	Clients int32 `json:"clients"`
	// How many of them were denied every replica.
	RefusedClients int32 `json:"refusedClients,omitempty"`
}

// OffloadNodeList is a list of nodes' reports.
//
// +kubebuilder:object:root=true
type OffloadNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OffloadNode `json:"items"`
}
