package v1alpha1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// OffloadPolicy says how a workload's calls travel and how much shared memory its pods get.
// Changes reach running pods without a restart.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=olp,categories=memlane
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name="Engine",type=string,JSONPath=`.spec.engine`
// +kubebuilder:printcolumn:name="Delivery",type=string,JSONPath=`.spec.delivery`
// +kubebuilder:printcolumn:name="Quota",type=string,JSONPath=`.spec.memory.quota`
// +kubebuilder:printcolumn:name="Conflicted",type=string,JSONPath=`.status.conditions[?(@.type=="Conflicted")].status`
// +kubebuilder:printcolumn:name="Workloads",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="InUse")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type OffloadPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	// +optional
	Spec OffloadPolicySpec `json:"spec"`
	// +optional
	Status OffloadPolicyStatus `json:"status,omitzero"`
}

// OffloadPolicySpec is also the sidecar's policy format. A field left at `auto` takes the node's
// calibrated default.
type OffloadPolicySpec struct {
	// Which pods of this namespace the policy is for; `{}` is all of them. Left out, it is for the
	// pods that name it in memlane.io/policy, and for the workload that it is named after.
	// +kubebuilder:validation:XValidation:rule="!has(self.matchExpressions) || self.matchExpressions.all(e, has(e.values) && size(e.values) > 0 ? e.operator in ['In', 'NotIn'] : e.operator in ['Exists', 'DoesNotExist'])",message="an expression's operator must be In or NotIn with values, or Exists or DoesNotExist without"
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`

	// How `map` sends.
	// +kubebuilder:validation:Enum=auto;sync;async;pipelined
	// +kubebuilder:default=auto
	// +optional
	Mode string `json:"mode,omitempty"`

	// Calls left unanswered in pipelined mode: `auto` or 1 to 1024.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1024 : self == 'auto'",message="must be auto or a whole number from 1 to 1024, without quotes"
	// +kubebuilder:default=auto
	// +optional
	PipelineDepth *intstr.IntOrString `json:"pipelineDepth,omitempty"`

	// What copies this workload's payloads. Where that engine is missing, the CPU does.
	// +kubebuilder:validation:Enum=auto;cpu;dsa;gpu
	// +kubebuilder:default=auto
	// +optional
	Engine string `json:"engine,omitempty"`

	// CPU threads that share one copy: `auto` or 1 to 64.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 64 : self == 'auto'",message="must be auto or a whole number from 1 to 64, without quotes"
	// +kubebuilder:default=auto
	// +optional
	CopyThreads *intstr.IntOrString `json:"copyThreads,omitempty"`

	// Smaller copies stay on the calling thread: `auto` or a size such as 256Ki.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1099511627776 : self == 'auto' || (self.matches('^[0-9]{1,13}(([.][0-9]{1,6})?([kMGT]|[KMGT]i))?$') && !quantity(self).isGreaterThan(quantity('1Ti')))",message="must be auto or a size up to 1Ti, such as 256Ki or 2Mi"
	// +kubebuilder:default=auto
	// +optional
	OffloadThreshold *Scalar `json:"offloadThreshold,omitempty"`

	// Whether a copy leaves its data in the cache.
	// +kubebuilder:validation:Enum=auto;always;never
	// +kubebuilder:default=auto
	// +optional
	CacheInjection string `json:"cacheInjection,omitempty"`

	// How this workload waits.
	// +kubebuilder:default={}
	// +optional
	Polling Polling `json:"polling,omitzero"`

	// Whether the receiver maps the sender's memory or gets a snapshot. `auto` is `shared` within a
	// namespace and `isolated` across namespaces.
	// +kubebuilder:validation:Enum=auto;shared;isolated
	// +kubebuilder:default=auto
	// +optional
	Delivery string `json:"delivery,omitempty"`

	// How much shared memory a pod gets, and where.
	// +kubebuilder:default={}
	// +optional
	Memory Memory `json:"memory,omitzero"`

	// Whether a call may leave the node.
	// +kubebuilder:validation:Enum=fallback;never
	// +kubebuilder:default=fallback
	// +optional
	Remote string `json:"remote,omitempty"`

	// Callers from other namespaces that may use this workload's services.
	// +kubebuilder:validation:MaxItems=128
	// +listType=atomic
	// +optional
	Allow []Caller `json:"allow,omitempty"`

	// What the tuner may do.
	// +kubebuilder:default={}
	// +optional
	Autotune Autotune `json:"autotune,omitzero"`
}

// Polling is how a workload waits.
type Polling struct {
	// Whether to spin, block, or do one after the other.
	// +kubebuilder:validation:Enum=auto;hybrid;spin;block
	// +kubebuilder:default=auto
	// +optional
	Strategy string `json:"strategy,omitempty"`

	// How long a wait spins before it blocks: `auto` or a duration up to 1s.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self == 'auto' || (self.matches('^[0-9]{1,9}(ns|us|ms|s)$') && duration(self) <= duration('1s'))",message="must be auto or a whole number of ns, us, ms or s, up to 1s, such as 50us"
	// +kubebuilder:default=auto
	// +optional
	SpinBudget string `json:"spinBudget,omitempty"`

	// The share of a copy's predicted time that is slept: `auto`, 0 to 1, or a percentage.
	// ---
	// The script `generate` adds the limits.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:default=auto
	// +optional
	DeferFraction *Scalar `json:"deferFraction,omitempty"`
}

// Memory is how much shared memory a pod gets, and where.
type Memory struct {
	// The most that each of a pod's accounts may hold: a size from 2Mi.
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 2097152 && self <= 70368744177664 : self.matches('^[0-9]{1,14}(([.][0-9]{1,6})?([kMGT]|[KMGT]i))?$') && !quantity(self).isLessThan(quantity('2Mi')) && !quantity(self).isGreaterThan(quantity('64Ti'))",message="must be a size from 2Mi to 64Ti, such as 512Mi or 2Gi"
	// +kubebuilder:default="2Gi"
	// +optional
	Quota *Scalar `json:"quota,omitempty"`

	// The NUMA node of new segments: the sender's, the receiver's, or the nearest high-bandwidth memory.
	// +kubebuilder:validation:Enum=local;receiver;hbm
	// +kubebuilder:default=local
	// +optional
	Placement string `json:"placement,omitempty"`
}

// Caller is who may call from another namespace.
type Caller struct {
	// The caller's namespace.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="must be the name of one namespace; there are no wildcards"
	Namespace string `json:"namespace"`

	// The caller's service account. Left out, every one in the namespace is allowed.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be the name of one service account; leave the key out to allow them all"
	// +optional
	ServiceAccount string `json:"serviceAccount,omitempty"`
}

// Autotune is what the tuner may do.
type Autotune struct {
	// Whether findings are applied, only shown, or not sought. `false` is `off`, because kubectl and
	// Helm read an unquoted off that way.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Enum=recommend;off;apply;false
	// +kubebuilder:default=recommend
	// +optional
	Mode AutotuneMode `json:"mode,omitempty"`

	// What to improve.
	// +kubebuilder:validation:Enum=latency;throughput;cpu
	// +kubebuilder:default=latency
	// +optional
	Objective string `json:"objective,omitempty"`
}

// AutotuneMode is recommend, off or apply.
type AutotuneMode string

// UnmarshalJSON reads false as off.
func (m *AutotuneMode) UnmarshalJSON(data []byte) error {
	if string(data) == "false" {
		data = []byte(`"off"`)
	}
	return json.Unmarshal(data, (*string)(m))
}

// Scalar is a number or a string, kept as text. IntOrString would not do: one policy with a fraction,
// or more than 32 bits of bytes, would keep every watcher from decoding the whole list.
//
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:Type=""
type Scalar string

// UnmarshalJSON keeps a number as its digits.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	var number json.Number
	if json.Unmarshal(data, &number) == nil {
		*s = Scalar(number)
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}

// The conditions of an OffloadPolicy.
const (
	// PolicyAccepted is false if the selector cannot be used.
	PolicyAccepted = "Accepted"
	// PolicyInUse is true if the policy governs a pod.
	PolicyInUse = "InUse"
	// PolicyConflicted is true if it lost a pod to a policy whose selector is just as specific.
	PolicyConflicted = "Conflicted"
)

// OffloadPolicyStatus is whom a policy governs.
type OffloadPolicyStatus struct {
	// The generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// How many pods the policy governs.
	// +optional
	Pods int32 `json:"pods"`

	// Each workload that has a pod which the policy is for, whether or not it wins there.
	// +listType=map
	// +listMapKey=kind
	// +listMapKey=name
	// +optional
	Workloads []WorkloadStatus `json:"workloads,omitempty"`

	// Accepted, InUse and Conflicted.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// WorkloadStatus is what a policy means to one workload.
type WorkloadStatus struct {
	Workload `json:",inline"`

	// How many of its pods the policy governs.
	Pods int32 `json:"pods"`

	// Why it governs them: Named, Selected or Default.
	// +optional
	Reason SelectionReason `json:"reason,omitempty"`

	// The policies that govern its other pods in place of this one.
	// +listType=set
	// +optional
	OverriddenBy []string `json:"overriddenBy,omitempty"`

	// What the tuner has found and done.
	// +optional
	Tuning *Tuning `json:"tuning,omitempty"`
}

// OffloadPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type OffloadPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []OffloadPolicy `json:"items"`
}
