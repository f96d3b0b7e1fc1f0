package agent

import (
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// StatusOf describes a sidecar that runs outside any cluster as a node.
func StatusOf(sidecar *admin.Status) v1alpha1.OffloadNodeStatus {
	return describe(v1alpha1.OffloadNodeStatus{}, observation{sidecar: sidecar})
}
