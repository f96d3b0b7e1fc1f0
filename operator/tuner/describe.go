package tuner

import (
	"fmt"
	"strings"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// DescribeChanges writes changes as `memlane policy set` takes them.
func DescribeChanges(changes []v1alpha1.Change) string {
	words := make([]string, len(changes))
	for i, change := range changes {
		words[i] = change.Key + "=" + change.To
	}
	return strings.Join(words, " ")
}

// DescribeDecision writes a decision as a sentence.
func DescribeDecision(d v1alpha1.Decision) string {
	verb := map[v1alpha1.Outcome]string{
		v1alpha1.OutcomeKept: "kept", v1alpha1.OutcomeRolledBack: "rolled back", v1alpha1.OutcomeNoGain: "found no gain in",
		v1alpha1.OutcomeNotEnoughData: "could not judge", v1alpha1.OutcomeAbandoned: "stopped trying", v1alpha1.OutcomeWithdrawn: "went back to",
	}[d.Outcome]
	return fmt.Sprintf("%s %s: %s", verb, DescribeChanges(d.Changes), d.Message)
}

// DescribeEvidence writes evidence as a phrase.
func DescribeEvidence(e *v1alpha1.Evidence) string {
	name, figure := "mean latency", func(value int64) string { return describeSeconds(float64(value) / 1e9) }
	switch e.Objective {
	case v1alpha1.ObjectiveCPU:
		name = "CPU per call"
	case v1alpha1.ObjectiveThroughput:
		name, figure = "throughput", func(value int64) string { return describeBytes(float64(value)) + "/s" }
	}
	gain := fmt.Sprintf("%d%% better", e.GainPercent)
	if e.GainPercent < 0 {
		gain = fmt.Sprintf("%d%% worse", -e.GainPercent)
	}
	basis := fmt.Sprintf("%d pairs, %d calls", e.Pairs, e.Calls)
	if e.Source == v1alpha1.SourceModel {
		basis = fmt.Sprintf("predicted from the calibration and %d calls", e.Calls)
	} else if e.LowPercent != nil && e.HighPercent != nil {
		basis = fmt.Sprintf("95%% interval of the gain %d%% to %d%%; %s", *e.LowPercent, *e.HighPercent, basis)
	}
	return fmt.Sprintf("%s %s against %s, %s (%s)", name, figure(e.Candidate), figure(e.Baseline), gain, basis)
}

// DescribeTraffic writes traffic as a phrase.
func DescribeTraffic(t *v1alpha1.Traffic) string {
	return fmt.Sprintf("%d calls/s of %s, %s each, %d at a time",
		t.CallsPerSecond, describeBytes(float64(t.MeanBytes)), describeSeconds(float64(t.MeanLatencyNanoseconds)/1e9), t.Concurrency)
}

func describeSeconds(seconds float64) string {
	return scaled(1e9*seconds, 1000, "ns", "µs", "ms", "s")
}

func describeBytes(bytes float64) string { return scaled(bytes, 1024, "B", "KiB", "MiB", "GiB", "TiB") }

func scaled(value, factor float64, units ...string) string {
	for value >= factor && len(units) > 1 {
		value, units = value/factor, units[1:]
	}
	if value >= 100 {
		return fmt.Sprintf("%.0f %s", value, units[0])
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
}
