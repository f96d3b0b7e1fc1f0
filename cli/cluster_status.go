package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/v1alpha1"
)

type clusterStatus struct {
	Context  string           `json:"context"`
	Nodes    []nodeStatus     `json:"nodes"`
	Services []clusterService `json:"services"`
}

type nodeStatus struct {
	Name string `json:"name"`
	// State is ready, not-ready or stale.
	State string `json:"state"`
	v1alpha1.OffloadNodeStatus
}

func (c *cluster) showStatus(cmd *cobra.Command, output outputFormat) error {
	reports, err := c.offloadNodes(cmd.Context())
	if err != nil {
		return c.explain(err)
	}
	status := clusterStatus{Context: c.context, Nodes: []nodeStatus{}, Services: append([]clusterService{}, servicesIn(reports, string(c.scope()))...)}
	for i := range reports {
		status.Nodes = append(status.Nodes, nodeStatus{Name: reports[i].Name, State: stateOf(&reports[i]), OffloadNodeStatus: reports[i].Status})
	}
	if output == outputJSON {
		return writeJSON(cmd.OutOrStdout(), status)
	}

	var r report
	r.row("Cluster", c.context)
	r.endParagraph()
	if len(reports) == 0 {
		r.row("No node has reported. Run `memlane check --cluster` to see why.")
		return r.print(cmd.OutOrStdout())
	}
	r.row("NODE", "STATE", "VERSION", "PODS", "MEMORY", "HUGEPAGES", "GATEWAY", "ENGINE", "DSA QUEUES")
	for _, node := range status.Nodes {
		var queues []string
		for _, queue := range node.Queues {
			queues = append(queues, queue.Name+" "+queue.State)
		}
		memory := size(int(node.Pool.Used.Value())) + " of " + size(int(node.Pool.Limit.Value()))
		r.row(node.Name, node.State, node.Version, node.Pods, memory, node.Pool.Hugepages, gatewayState(&node.OffloadNodeStatus), node.Engine, few(queues))
	}
	r.endParagraph()

	notes := judgeNodes(reports, judgeSidecar, judgeGateway, judgeHugepages, judgeQueues)
	if len(status.Services) == 0 {
		r.row("No service has a replica or a client.")
	} else {
		r.row("SERVICE", "REPLICAS", "CLIENTS")
	}
	for _, service := range status.Services {
		r.row(service.Name, spread(service.Replicas), spread(service.Clients))
		notes = append(notes, service.problems()...)
	}
	describeProblems(&r, notes)
	return r.print(cmd.OutOrStdout())
}

func stateOf(report *v1alpha1.OffloadNode) string {
	switch ready, _ := conditionOf(report, v1alpha1.NodeReady); {
	case isStale(report):
		return "stale"
	case ready:
		return "ready"
	}
	return "not-ready"
}

func spread(byNode map[string]int32) string {
	var parts []string
	for _, node := range nodesOf(byNode) {
		parts = append(parts, fmt.Sprintf("%d on %s", byNode[node], node))
	}
	return few(parts)
}
