package dashboard

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

func (r *request) visibleNodes() ([]v1alpha1.OffloadNode, error) {
	if allowed, err := r.maySeeNodes(); err != nil {
		return nil, err
	} else if !allowed {
		return nil, Problemf(api.Forbidden, "%s may not list offloadnodes; ask for the role memlane-viewer in the whole cluster", r.viewer.Name())
	}
	return r.Catalog.Nodes(r.ctx)
}

func (r *request) reportOf(node string) *telemetry.Node {
	return cmp.Or(r.view.Nodes[node], &telemetry.Node{})
}

func (r *request) nodes() (api.NodeList, error) {
	nodes, err := r.visibleNodes()
	found := slices.DeleteFunc(each(nodes, r.summarizeNode), func(n api.NodeSummary) bool { return !r.matches(api.Ref{Name: n.Name}) })
	health := func(n api.NodeSummary) int {
		if n.Ready && n.Reporting {
			return 1
		}
		return 0
	}
	slices.SortFunc(found, func(a, b api.NodeSummary) int { return cmp.Or(health(a)-health(b), cmp.Compare(a.Name, b.Name)) })
	return api.NodeList{Freshness: r.freshness(r.view.Newest), Items: pageOf(r.query, found), Total: len(found)}, err
}

func (r *request) summarizeNode(node v1alpha1.OffloadNode) api.NodeSummary {
	status, report := node.Status, r.reportOf(node.Name)
	summary := api.NodeSummary{
		Name: node.Name, Ready: meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady), Reporting: report.Reporting,
		Version: status.Version, Engine: status.Engine, Hugepages: status.Pool.Hugepages, Pods: int(status.Pods),
		PoolUsedBytes: status.Pool.Used.Value(), PoolLimitBytes: status.Pool.Limit.Value(),
		CallsPerSecond: float64(report.Load.Made), BytesPerSecond: float64(report.Load.Traffic.Bytes()),
	}
	if report.Reporting {
		summary.PoolUsedBytes = int64(report.Gauges.PoolUsed)
	}
	return summary
}

func (r *request) node() (api.Node, error) {
	nodes, err := r.visibleNodes()
	if err != nil {
		return api.Node{}, err
	}
	name := r.subject.Name
	at := slices.IndexFunc(nodes, func(node v1alpha1.OffloadNode) bool { return node.Name == name })
	if at < 0 {
		return api.Node{}, Problemf(api.NotFound, "memlane runs on no node %s; pick one from the list", name)
	}
	s, err := r.scopeOf("")
	if err != nil {
		return api.Node{}, err
	}
	status, report := nodes[at].Status, r.reportOf(name)
	var workloads []*telemetry.Workload
	for _, workload := range report.Workloads {
		if s.has(workload.Namespace) {
			workloads = append(workloads, r.view.Workloads[workload])
		}
	}
	node := api.Node{
		NodeSummary: r.summarizeNode(nodes[at]), Freshness: r.freshness(report.Newest), Conditions: ConditionsOf(status.Conditions),
		Series: r.nodeSeries(name), StepSeconds: r.stepSeconds(), Workloads: s.ranked(r.query, workloads),
		Calibration: api.Calibration{Source: status.Calibration.Source, Paths: each(status.Calibration.Paths, fitOf)},
	}
	node.Queues = each(status.Queues, func(q v1alpha1.NodeQueue) api.Queue {
		queue := api.Queue{Name: q.Name, Mode: q.Mode, State: q.State, Problem: q.Problem, Remedy: q.Remedy}
		if descriptors, reported := report.Occupancy[q.Name]; reported {
			occupancy := float64(descriptors)
			queue.Occupancy = &occupancy
		}
		return queue
	})
	return node, nil
}

func (r *request) nodeSeries(name string) []api.NodePoint {
	traffic, levels := r.Store.NodeSeries(name, r.window)
	points := make([]api.NodePoint, len(levels))
	for i, level := range levels {
		points[i] = api.NodePoint{
			Time: level.Time, PoolUsedBytes: float64(level.Value.PoolUsed), LargestFreeBlockBytes: float64(level.Value.LargestFreeBlock),
			QueuedCalls: float64(level.Value.ActiveCalls), CallsPerSecond: float64(traffic[i].Value.Made), BytesPerSecond: float64(traffic[i].Value.Bytes),
		}
	}
	return points
}

func fitOf(path v1alpha1.NodePath) api.Fit {
	return api.Fit{
		Engine: path.Engine, Path: path.Path, FixedSeconds: float64(path.FixedNanoseconds) / 1e9,
		BytesPerSecond: float64(path.BytesPerSecond), ThresholdBytes: path.ThresholdBytes,
	}
}

// ConditionsOf gives conditions as the API has them.
func ConditionsOf(conditions []metav1.Condition) []api.Condition {
	return each(conditions, func(c metav1.Condition) api.Condition {
		return api.Condition{Type: c.Type, Status: string(c.Status), Reason: c.Reason, Message: c.Message}
	})
}
