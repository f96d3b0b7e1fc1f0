package v1alpha1

// Prefix starts every annotation, label and resource name of memlane's.
const Prefix = "memlane.io/"

// Annotations that a pod's author writes.
const (
	// AnnotationInject is also read as a label, on a pod or its namespace.
	AnnotationInject       = Prefix + "inject"
	AnnotationServe        = Prefix + "serve"
	AnnotationContainers   = Prefix + "containers"
	AnnotationColocate     = Prefix + "colocate"
	AnnotationColocateMode = Prefix + "colocate-mode"
	AnnotationDSA          = Prefix + "dsa"
	AnnotationPreload      = Prefix + "preload"
	AnnotationPolicy       = Prefix + "policy"
)

// What the webhook writes on a pod, over anything that its author wrote there.
const (
	// AnnotationWorkload is the pod's top-level owner, as Kind/name.
	AnnotationWorkload = Prefix + "workload"
	// LabelInjected is "true" on each pod that has a slot.
	LabelInjected = Prefix + "injected"
	// LabelServePrefix, followed by a service's name, marks its replicas for pod affinity.
	LabelServePrefix = "serve." + Prefix
)

// ContainerSlot is the annotation that the device plugin has the runtime put on each container with
// a slot. A pod's author cannot write a container's annotations.
const ContainerSlot = Prefix + "slot"

// Extended resources that the device plugin offers.
const (
	ResourceIPC          = Prefix + "ipc"
	ResourceDSAShared    = Prefix + "dsa-shared"
	ResourceDSADedicated = Prefix + "dsa-dedicated"
	ResourcePreload      = Prefix + "preload"
)

// LabelManagedBy has the value ManagedByOperator on a policy that the operator made.
const (
	LabelManagedBy    = "app.kubernetes.io/managed-by"
	ManagedByOperator = "memlane-operator"
)
