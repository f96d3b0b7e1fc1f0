package tuner

import (
	"cmp"
	"maps"
	"slices"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// overlay returns base with the values of top. A key that ends up `auto` is left out.
func overlay(base, top v1alpha1.Settings) v1alpha1.Settings {
	merged := v1alpha1.Settings{}
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == v1alpha1.Auto })
	if len(merged) == 0 {
		return nil
	}
	return merged
}

// automatic has `auto` for each key of settings.
func automatic(settings v1alpha1.Settings) v1alpha1.Settings {
	reset := v1alpha1.Settings{}
	for key := range settings {
		reset[key] = v1alpha1.Auto
	}
	return reset
}

func changesBetween(before, after v1alpha1.Settings) []v1alpha1.Change {
	var changes []v1alpha1.Change
	for _, key := range slices.Sorted(maps.Keys(overlay(before, after))) {
		if from, to := cmp.Or(before[key], v1alpha1.Auto), cmp.Or(after[key], v1alpha1.Auto); from != to {
			changes = append(changes, v1alpha1.Change{Key: key, From: from, To: to})
		}
	}
	return changes
}
