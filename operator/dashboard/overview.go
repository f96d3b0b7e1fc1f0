package dashboard

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

func (r *request) overview() (api.Overview, error) {
	s, err := r.scopeOf(r.namespace)
	if err != nil {
		return api.Overview{}, err
	}
	edges, err := r.newEdges(s.workloads...)
	if err != nil {
		return api.Overview{}, err
	}
	overview := api.Overview{
		Freshness: r.freshness(r.view.Newest), Series: each(r.seriesOf(s), pointOf), StepSeconds: r.stepSeconds(),
		Recommendations: len(s.advised(r.query)), Warnings: []string{},
	}
	var total telemetry.Load
	for _, workload := range s.workloads {
		if len(workload.Nodes) > 0 && r.matches(api.Ref(workload.Name)) {
			overview.Workloads++
			workload.AddTo(&total)
		}
		for _, traffic := range workload.Flows {
			// A caller's own count is the better one, but one outside the scope is known only from its server's.
			if flow := traffic.Flow(); !flow.Served || !s.has(flow.Peer.Namespace) {
				edges.add(workload.Name, traffic)
			}
		}
	}
	overview.Totals = ratesOf(total.Summary())
	overview.Edges, overview.TotalEdges = edges.busiest(r.query)
	if r.view.Truncated {
		overview.Warnings = append(overview.Warnings, "There are more series than the dashboard keeps, so some workloads or operations are missing. Use fewer operation names, or read them in your own collector.")
	}

	if allowed, err := r.maySeeNodes(); err != nil || !allowed {
		return overview, err
	}
	nodes, err := r.Catalog.Nodes(r.ctx)
	overview.Nodes = &api.NodeCounts{Total: len(nodes)}
	for i := range nodes {
		if r.reportOf(nodes[i].Name).Reporting {
			overview.Nodes.Reporting++
		}
	}
	if silent := len(nodes) - overview.Nodes.Reporting; silent > 0 && r.view.Time.Sub(r.Store.Started()) > r.view.StaleAfter {
		overview.Warnings = append(overview.Warnings, fmt.Sprintf("%d of %d nodes are not reporting, so their calls are missing. Their agents' logs say why.", silent, len(nodes)))
	}
	return overview, err
}

func (r *request) seriesOf(s *scope) []telemetry.Point[telemetry.Summary] {
	if s.has("") {
		return r.Store.TotalSeries(r.window)
	}
	sums := map[time.Time]telemetry.Summary{}
	for _, namespace := range slices.Sorted(maps.Keys(s.namespaces)) {
		for _, point := range r.Store.NamespaceSeries(namespace, r.window) {
			// A namespace whose reports stopped within a step still belongs to that step.
			end := point.Time.Add(r.window.Step() - time.Second).Truncate(r.window.Step())
			if end.After(r.view.Time) {
				end = r.view.Time.Truncate(time.Second).UTC()
			}
			sum, shared := sums[end]
			if add := point.Value; shared {
				// Percentiles do not add up.
				sums[end] = telemetry.Summary{Made: sum.Made + add.Made, Served: sum.Served + add.Served, Errors: sum.Errors + add.Errors, Bytes: sum.Bytes + add.Bytes, CPU: sum.CPU + add.CPU}
			} else {
				sums[end] = add
			}
		}
	}
	return each(slices.SortedFunc(maps.Keys(sums), time.Time.Compare), func(end time.Time) telemetry.Point[telemetry.Summary] {
		return telemetry.Point[telemetry.Summary]{Time: end, Value: sums[end]}
	})
}
