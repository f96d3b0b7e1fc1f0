package agent

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// StatusOf describes a sidecar that runs outside any cluster as a node.
func StatusOf(sidecar *admin.Status) v1alpha1.OffloadNodeStatus {
	status := describe(v1alpha1.OffloadNodeStatus{}, observation{sidecar: sidecar})
	if pages := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeHugepages); sidecar.Pool.Hugepages.Mode == admin.HugepageModeOff {
		pages.Message = "the sidecar runs without hugepages; start it without `--hugepages off`"
	}
	return status
}
