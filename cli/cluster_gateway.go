package cli

import (
	"k8s.io/apimachinery/pkg/api/meta"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// gatewayOf is the reason of a node's Gateway condition, or empty if its gateway is off.
func gatewayOf(status *v1alpha1.OffloadNodeStatus) string {
	if condition := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeGateway); condition != nil {
		return condition.Reason
	}
	return ""
}

func gatewayState(status *v1alpha1.OffloadNodeStatus) string {
	switch gatewayOf(status) {
	case "":
		return "off"
	case v1alpha1.GatewayServing:
		return "ready"
	case v1alpha1.GatewayPeersUnreachable:
		return "partitioned"
	}
	return "not-ready"
}

func judgeGateway(report *v1alpha1.OffloadNode, say func(outcome, string)) {
	switch holds, why := conditionOf(report, v1alpha1.NodeGateway); {
	case isStale(report):
	case gatewayOf(&report.Status) == "":
		say(passed, "off, so calls stay on the node")
	case holds:
		say(passed, "ready, and reaches every node that has a replica")
	default:
		say(failed, why)
	}
}
