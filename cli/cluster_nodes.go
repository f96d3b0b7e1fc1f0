package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func isStale(report *v1alpha1.OffloadNode) bool { return report.IsStale(time.Now()) }

func reportOf(reports []v1alpha1.OffloadNode, node string) *v1alpha1.OffloadNode {
	if i := slices.IndexFunc(reports, func(report v1alpha1.OffloadNode) bool { return report.Name == node }); i >= 0 {
		return &reports[i]
	}
	return nil
}

// nodeJudge reads one aspect of a node's report. Its messages are a cause, then "; " and the remedy.
type nodeJudge func(report *v1alpha1.OffloadNode, say func(outcome, string))

func judgeNodes(reports []v1alpha1.OffloadNode, judges ...nodeJudge) []checkResult {
	var findings nodesByFinding
	for _, judge := range judges {
		for i := range reports {
			judge(&reports[i], func(outcome outcome, message string) { findings.add(reports[i].Name, outcome, message) })
		}
	}
	return findings.results()
}

func onEachNode(judge nodeJudge) func(*cluster, context.Context) ([]checkResult, error) {
	return func(c *cluster, ctx context.Context) ([]checkResult, error) {
		reports, err := c.offloadNodes(ctx)
		return judgeNodes(reports, judge), err
	}
}

func conditionOf(report *v1alpha1.OffloadNode, kind string) (holds bool, message string) {
	condition := meta.FindStatusCondition(report.Status.Conditions, kind)
	if condition == nil {
		return false, ""
	}
	return condition.Status == metav1.ConditionTrue, condition.Message
}

func judgeSidecar(report *v1alpha1.OffloadNode, say func(outcome, string)) {
	pool := report.Status.Pool
	switch ready, why := conditionOf(report, v1alpha1.NodeReady); {
	case isStale(report):
		say(failed, "the agent has stopped reporting; see its log, or delete the OffloadNode if memlane has left that node")
	case !ready:
		say(failed, cmp.Or(why, "the sidecar is not ready; see its log"))
	case report.Status.Version != version:
		say(warned, fmt.Sprintf("the sidecar is %s and the CLI is %s; upgrade the older one", report.Status.Version, version))
	case pool.Used.Value() > pool.Limit.Value()/10*9:
		say(warned, "the pool is over 90% full; raise the chart's pool size, or lower the policies' quotas")
	default:
		say(passed, "ready, at "+version)
	}
}

func judgeHugepages(report *v1alpha1.OffloadNode, say func(outcome, string)) {
	switch holds, why := conditionOf(report, v1alpha1.NodeHugepages); {
	case isStale(report):
	case holds:
		say(passed, "new segments get hugepages")
	case why != "":
		say(warned, why)
	}
}

// judgeQueues does not warn of a node without DSA, which is the usual kind.
func judgeQueues(report *v1alpha1.OffloadNode, say func(outcome, string)) {
	if isStale(report) {
		return
	}
	for _, queue := range report.Status.Queues {
		if queue.State == "failed" || queue.State == "stalled" {
			say(failed, fmt.Sprintf("%s has %s: %s; %s", queue.Name, queue.State, queue.Problem, queue.Remedy))
		}
	}
	if holds, why := conditionOf(report, v1alpha1.NodeProvisioned); !holds && why != "" {
		say(failed, why)
	}
	if holds, why := conditionOf(report, v1alpha1.NodeDSA); holds {
		say(passed, "large copies use "+report.Status.Engine)
	} else if why != "" {
		say(passed, "the CPU copies: "+foundIn(passed, why)[0].Detail)
	}
}

// clusterService is a service over all nodes.
type clusterService struct {
	Name string `json:"name"`
	// Each map counts by node.
	Replicas       map[string]int32 `json:"replicas"`
	Clients        map[string]int32 `json:"clients"`
	RefusedClients map[string]int32 `json:"refusedClients"`
}

// servicesIn gathers the services of one namespace, or of all if that is empty.
func servicesIn(reports []v1alpha1.OffloadNode, namespace string) []clusterService {
	byName := map[string]clusterService{}
	for i := range reports {
		for _, here := range reports[i].Status.Services {
			if isStale(&reports[i]) || namespace != "" && here.Namespace != namespace {
				continue
			}
			name := here.Namespace + "/" + here.Name
			service, known := byName[name]
			if !known {
				service = clusterService{Name: name, Replicas: map[string]int32{}, Clients: map[string]int32{}, RefusedClients: map[string]int32{}}
				byName[name] = service
			}
			record := func(byNode map[string]int32, n int32) {
				if n > 0 {
					byNode[reports[i].Name] = n
				}
			}
			record(service.Replicas, here.Replicas)
			record(service.Clients, here.Clients)
			record(service.RefusedClients, here.RefusedClients)
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b clusterService) int { return cmp.Compare(a.Name, b.Name) })
}

func (s clusterService) problems() []checkResult {
	var results []checkResult
	alone := slices.DeleteFunc(nodesOf(s.Clients), func(node string) bool { return s.Replicas[node] > 0 })
	switch {
	case len(alone) > 0 && len(s.Replicas) == 0:
		results = found(warned, s.Name+" has clients, and no replica", "start a pod whose "+v1alpha1.AnnotationServe+" has that name")
	case len(alone) > 0:
		results = found(warned, fmt.Sprintf("%s has clients on %s, but replicas only on %s", s.Name, few(alone), few(nodesOf(s.Replicas))),
			fmt.Sprintf("annotate the clients with %s: %s", v1alpha1.AnnotationColocate, s.Name))
	}
	if len(s.RefusedClients) > 0 {
		results = append(results, found(warned, fmt.Sprintf("%s refuses clients on %s", s.Name, few(nodesOf(s.RefusedClients))),
			"if they should get in, add their namespace to `allow` in the server's policy")...)
	}
	return results
}

func nodesOf(byNode map[string]int32) []string { return slices.Sorted(maps.Keys(byNode)) }

// nodesByFinding says each finding once, however many nodes it is true of.
type nodesByFinding struct {
	order []nodeFinding
	nodes map[nodeFinding][]string
}

type nodeFinding struct {
	outcome outcome
	message string
}

func (n *nodesByFinding) add(node string, outcome outcome, message string) {
	finding := nodeFinding{outcome, message}
	if n.nodes == nil {
		n.nodes = map[nodeFinding][]string{}
	}
	if n.nodes[finding] == nil {
		n.order = append(n.order, finding)
	}
	n.nodes[finding] = append(n.nodes[finding], node)
}

func (n *nodesByFinding) results() []checkResult {
	var results []checkResult
	for _, finding := range n.order {
		results = append(results, foundIn(finding.outcome, few(n.nodes[finding])+": "+finding.message)...)
	}
	return results
}
