package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

const thresholdKey = "offloadThreshold"

func (r *request) workloads() (api.WorkloadList, error) {
	s, err := r.scopeOf(r.namespace)
	if err != nil {
		return api.WorkloadList{}, err
	}
	found := slices.DeleteFunc(s.workloads, func(w *telemetry.Workload) bool { return !r.matches(api.Ref(w.Name)) })
	return api.WorkloadList{Freshness: r.freshness(r.view.Newest), Items: s.ranked(r.query, found), Total: len(found)}, nil
}

// ranked gives the query's page of some workloads.
func (s *scope) ranked(q query, workloads []*telemetry.Workload) []api.WorkloadSummary {
	type entry struct {
		*telemetry.Workload
		figure float32
	}
	entries := each(workloads, func(w *telemetry.Workload) entry { return entry{w, figureOf(&w.Load, q.sort)} })
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.figure, a.figure), compareRefs(api.Ref(a.Name), api.Ref(b.Name)))
	})
	entries = pageOf(q, entries)
	governors := s.governors(each(entries, func(e entry) api.Ref { return api.Ref(e.Name) })...)
	return each(entries, func(e entry) api.WorkloadSummary {
		summary := api.WorkloadSummary{Ref: api.Ref(e.Name), Rates: ratesOf(e.Load.Summary()), Nodes: len(e.Nodes), Stale: len(e.Nodes) == 0}
		if g, governed := governors[summary.Ref]; governed {
			if summary.Policy = &g.policy.Ref; g.Tuning != nil {
				summary.Tuning, summary.HasRecommendation = string(g.Tuning.State), g.Tuning.Recommendation != nil
			}
		}
		return summary
	})
}

func figureOf(load *telemetry.Load, sort string) float32 {
	switch sort {
	case "name":
		return 0
	case "bytes":
		return load.Traffic.Bytes()
	case "errors":
		return load.Traffic.Errors()
	case "latency":
		return load.Traffic.Quantile(0.99)
	case "cpu":
		return load.CPU
	default:
		return load.Traffic.Calls()
	}
}

func (r *request) workload() (api.Workload, error) {
	s, err := r.scopeOf(r.subject.Namespace)
	if err != nil {
		return api.Workload{}, err
	}
	name := telemetry.Name(r.subject)
	now := r.view.Workloads[name]
	g, governed := s.governors(r.subject)[r.subject]
	if now == nil && !governed {
		return api.Workload{}, Problemf(api.NotFound, "no workload %s has used memlane in the namespace %s lately; pick one from the list", name.Name, name.Namespace)
	} else if now == nil {
		now = &telemetry.Workload{Name: name}
	}
	past := r.Store.WorkloadPast(name, r.window)
	w := api.Workload{
		Ref: r.subject, Freshness: r.freshness(now.Newest), Rates: ratesOf(now.Load.Summary()),
		Series: each(past.Series, pointWithPhases), StepSeconds: r.stepSeconds(), Sizes: sizesOf(past.Sizes), Changes: each(past.Changes, changeOf),
		Operations: first(defaultLimit, operationsOf(now)), Engines: enginesOf(now), Fallbacks: sharesOf(now.Fallbacks), Nodes: []string{},
		Settings: each(now.Settings, func(s telemetry.Setting) api.Setting {
			return api.Setting{Key: s.Key, Value: spell(s), Source: s.Source}
		}),
	}
	w.Freshness.Stale = len(now.Nodes) == 0 && !now.Newest.IsZero()
	for _, setting := range now.Settings {
		if bytes, err := strconv.ParseInt(setting.Value, 10, 64); err == nil && setting.Key == thresholdKey {
			w.ThresholdBytes = &bytes
		}
	}
	edges, err := r.newEdges(now)
	if err != nil {
		return w, err
	}
	for served, list := range map[bool]*[]api.Edge{false: &w.Calls, true: &w.Callers} {
		for _, flow := range now.Flows {
			if flow.Flow().Served == served {
				edges.add(name, flow)
			}
		}
		*list, _ = edges.busiest(r.query)
	}
	if governed {
		editable, err := r.where(EditPolicies, name.Namespace)
		if err != nil {
			return w, err
		}
		w.Policy, w.Tuning = &g.policy.Ref, g.tuning(editable)
	}
	allowed, err := r.maySeeNodes()
	if allowed {
		w.Nodes = first(largestLimit, now.Nodes)
	}
	return w, err
}

func sizesOf(counts telemetry.Sizes) []api.SizeClass {
	classes := make([]api.SizeClass, len(counts))
	for i, count := range counts {
		classes[i].Count = math.Round(float64(count))
		if bound := int64(1024) << (2 * i); i+1 < len(classes) {
			classes[i].UpToBytes, classes[i+1].AboveBytes = &bound, bound
		}
	}
	return classes
}

// spell writes a value as a policy would.
func spell(s telemetry.Setting) string {
	if bytes, err := strconv.ParseInt(s.Value, 10, 64); err == nil && s.Key == thresholdKey {
		return resource.NewQuantity(bytes, resource.BinarySI).String()
	}
	return s.Value
}

func changeOf(change telemetry.Change) api.Change {
	by := "tuner"
	parts := each(change.Settings, func(c telemetry.SettingChange) string {
		if c.From.Source == "policy" || c.To.Source == "policy" {
			by = "person"
		}
		return fmt.Sprintf("%s: %s → %s", c.To.Key, spell(c.From), spell(c.To))
	})
	return api.Change{Time: change.Time.UTC(), By: by, Summary: strings.Join(parts, ", ")}
}

func operationsOf(w *telemetry.Workload) []api.Operation {
	sums := map[api.Operation]*telemetry.Traffic{}
	for _, traffic := range w.Flows {
		flow := traffic.Flow()
		key := api.Operation{Service: api.Ref(flow.Service), Name: flow.Operation, Role: "client"}
		if flow.Served {
			key.Role = "server"
		}
		if flow.Service.Name == "" {
			key.Name = "(others)"
		}
		if sums[key] == nil {
			sums[key] = new(telemetry.Traffic)
		}
		sums[key].Add(traffic.Traffic)
	}
	operations := slices.Collect(maps.Keys(sums))
	for i, key := range operations {
		operations[i].Rates = ratesOfCalls(sums[key])
	}
	slices.SortFunc(operations, func(a, b api.Operation) int {
		return cmp.Or(cmp.Compare(b.CallsPerSecond, a.CallsPerSecond), compareRefs(a.Service, b.Service), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Role, b.Role))
	})
	return operations
}

func enginesOf(w *telemetry.Workload) []api.Share {
	rates := map[string]float32{}
	for i, rate := range w.Load.Traffic.ByEngine() {
		if rate > 0 {
			rates[telemetry.Engines[i]] = rate
		}
	}
	return sharesOf(rates)
}

func sharesOf(rates map[string]float32) []api.Share {
	names := slices.SortedFunc(maps.Keys(rates), func(a, b string) int { return cmp.Or(cmp.Compare(rates[b], rates[a]), cmp.Compare(a, b)) })
	return each(names, func(name string) api.Share { return api.Share{Name: name, PerSecond: float64(rates[name])} })
}
