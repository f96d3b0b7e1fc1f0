package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
)

func (r *request) recommendations() (api.RecommendationList, error) {
	s, err := r.scopeOf(r.namespace)
	if err != nil {
		return api.RecommendationList{}, err
	}
	all := s.advised(r.query)
	slices.SortFunc(all, func(a, b governor) int {
		return cmp.Or(cmp.Compare(b.advice().Evidence.GainPercent, a.advice().Evidence.GainPercent), compareRefs(a.workload(), b.workload()), compareRefs(a.policy.Ref, b.policy.Ref))
	})
	shown := pageOf(r.query, all)
	editable, err := r.where(EditPolicies, each(shown, func(g governor) string { return g.policy.Namespace })...)
	return api.RecommendationList{Items: each(shown, func(g governor) api.Recommendation { return g.recommendation(editable) }), Total: len(all)}, err
}

// advised are the matching workloads that have a recommendation.
func (s *scope) advised(q query) (found []governor) {
	for i := range s.policies {
		for _, workload := range s.policies[i].Workloads {
			if g := (governor{&s.policies[i], workload}); g.advice() != nil && q.matches(g.workload(), g.policy.Ref) {
				found = append(found, g)
			}
		}
	}
	return found
}

func (g Governed) advice() *v1alpha1.Recommendation {
	if g.Tuning == nil {
		return nil
	}
	return g.Tuning.Recommendation
}

func (g governor) workload() api.Ref { return api.Ref{Namespace: g.policy.Namespace, Name: g.Name} }

func (g governor) objective() string {
	return cmp.Or(g.Tuning.Objective, g.policy.Autotune.Objective, wordedDefaults["autotune.objective"])
}

func (g governor) recommendation(editable namespaces) api.Recommendation {
	advice := g.advice()
	return api.Recommendation{
		ID: digest(advice.Settings), Workload: g.workload(), Policy: g.policy.Ref, Objective: g.objective(),
		Changes: each(advice.Changes, settingChangeOf), Reason: advice.Reason, Evidence: evidenceOf(&advice.Evidence),
		PolicyWorkloads: len(g.policy.Workloads), CanApply: editable.has(g.policy.Namespace),
	}
}

func (g governor) tuning(editable namespaces) *api.Tuning {
	if g.Tuning == nil {
		return nil
	}
	tuning := &api.Tuning{
		Mode: g.policy.autotuneMode(), Objective: g.objective(), State: string(g.Tuning.State), Message: g.Tuning.Message,
		Decisions: each(g.Tuning.Decisions, func(d v1alpha1.Decision) api.Decision {
			return api.Decision{Time: d.Time.UTC(), Outcome: string(d.Outcome), Changes: each(d.Changes, settingChangeOf), Reason: d.Message, Evidence: evidenceOf(d.Evidence)}
		}),
	}
	slices.Reverse(tuning.Decisions)
	if g.advice() != nil {
		recommendation := g.recommendation(editable)
		tuning.Recommendation = &recommendation
	}
	return tuning
}

func settingChangeOf(change v1alpha1.Change) api.SettingChange { return api.SettingChange(change) }

func evidenceOf(e *v1alpha1.Evidence) api.Evidence {
	if e == nil {
		return api.Evidence{Source: "trial", Facts: []api.Fact{}}
	}
	evidence := api.Evidence{Source: "model", Gain: fraction(&e.GainPercent), GainLow: fraction(e.LowPercent), GainHigh: fraction(e.HighPercent), Calls: e.Calls}
	evidence.Facts = []api.Fact{{Label: "Without the change", Value: inUnit(e.Baseline, e.Unit)}, {Label: "With it", Value: inUnit(e.Candidate, e.Unit)}}
	if e.Source == v1alpha1.SourceTrial {
		evidence.Source = "trial"
		evidence.Facts = append(evidence.Facts, api.Fact{Label: "Paired samples", Value: fmt.Sprint(e.Pairs)})
	}
	return evidence
}

func fraction(percent *int32) *float64 {
	if percent == nil {
		return nil
	}
	value := float64(*percent) / 100
	return &value
}

func inUnit(figure int64, unit string) string {
	precision := time.Nanosecond
	for int64(precision) < figure/1000 {
		precision *= 10
	}
	switch duration := time.Duration(figure).Round(precision); unit {
	case "ns/call":
		return duration.String() + " a call"
	case "cpu-ns/call":
		return duration.String() + " of CPU a call"
	case "bytes/s":
		return fmt.Sprintf("%.2f MiB/s", float64(figure)/(1<<20))
	default:
		return fmt.Sprint(figure, " ", unit)
	}
}
