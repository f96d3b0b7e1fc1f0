package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"memlane.io/memlane/operator/dashboard/api"
)

// wordedDefaults are the defaults that are not `auto`.
var wordedDefaults = map[string]string{
	"memory.quota": "2Gi", "memory.placement": "local", "remote": "fallback", "autotune.mode": "recommend", "autotune.objective": "latency",
}

func (r *request) policies() (api.PolicyList, error) {
	s, err := r.scopeOf(r.namespace)
	if err != nil {
		return api.PolicyList{}, err
	}
	found := slices.DeleteFunc(s.policies, func(policy Policy) bool { return !r.matches(policy.Ref) })
	slices.SortFunc(found, func(a, b Policy) int { return compareRefs(a.Ref, b.Ref) })
	return api.PolicyList{Items: each(pageOf(r.query, found), summarizePolicy), Total: len(found)}, nil
}

func summarizePolicy(policy Policy) api.PolicySummary {
	summary := api.PolicySummary{
		Ref: policy.Ref, Workloads: len(policy.Workloads), Settings: departures("", SpecOf(policy.Spec)),
		Autotune: policy.autotuneMode(), Problem: policy.Problem,
	}
	for _, workload := range policy.Workloads {
		summary.Pods += workload.Pods
	}
	return summary
}

func (p *Policy) autotuneMode() string {
	return cmp.Or(string(p.Autotune.Mode), wordedDefaults["autotune.mode"])
}

// SpecOf is a copy of anything that encodes as a spec.
func SpecOf(value any) api.PolicySpec {
	var spec api.PolicySpec
	if text, err := json.Marshal(value); err != nil || json.Unmarshal(text, &spec) != nil || spec == nil {
		return api.PolicySpec{}
	}
	return spec
}

func departures(prefix string, section map[string]any) []string {
	found := []string{}
	for _, name := range slices.Sorted(maps.Keys(section)) {
		key := prefix + name
		switch value := section[name].(type) {
		case map[string]any:
			if key != "selector" {
				found = append(found, departures(key+".", value)...)
			}
		case []any:
			if len(value) > 0 {
				found = append(found, fmt.Sprintf("%s=%d", key, len(value)))
			}
		default:
			if text := fmt.Sprint(value); value != nil && text != cmp.Or(wordedDefaults[key], "auto") {
				found = append(found, key+"="+text)
			}
		}
	}
	return found
}
