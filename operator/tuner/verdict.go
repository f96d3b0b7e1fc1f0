package tuner

import (
	"fmt"
	"math"
	"slices"
	"time"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// Gains here are logarithms, which for small ones is the same as shares.
const (
	// leastGain is what a candidate must gain, by its mean, to be kept.
	leastGain = 0.05
	// provenGain is what it must be shown to gain beyond doubt.
	provenGain = 0.01
	// falseGainRisk is the chance that a whole search keeps any candidate that gains less than that.
	falseGainRisk = 0.05
	// grossLoss, twice running, ends a trial.
	grossLoss = 0.25
	// throughputToll is the most throughput that a gain in latency or CPU may cost.
	throughputToll = 0.15

	fewestPairs, mostPairs = 4, 40
)

const undecided v1alpha1.Outcome = ""

// comparison is what a trial has shown so far.
type comparison struct {
	objective         string
	gains, throughput gains
	// The logarithm of the control's cost in each pair.
	baselines gains
	total     Sample
}

func compare(samples []Sample, objective string, slice time.Duration) comparison {
	c := comparison{objective: objective}
	for _, sample := range samples {
		c.total = c.total.plus(sample, 1)
		if control, candidate := sample.costs(objective, slice); control > 0 && candidate > 0 {
			c.gains, c.baselines = append(c.gains, math.Log(control/candidate)), append(c.baselines, math.Log(control))
		}
		if control, candidate := sample.costs(v1alpha1.ObjectiveThroughput, slice); control > 0 && candidate > 0 {
			c.throughput = append(c.throughput, math.Log(control/candidate))
		}
	}
	return c
}

// verdict demands proof only for keeping a candidate. Giving one up by mistake costs no more than a
// gain that the next search can find, so rough rules do for that, and they act early.
func (c comparison) verdict(expired bool) (v1alpha1.Outcome, string) {
	pairs, mean := len(c.gains), c.gains.mean()
	best := mean + 2*c.gains.standardError()
	result := func() string { return DescribeEvidence(c.evidence()) }
	switch {
	case c.failsMore():
		return v1alpha1.OutcomeRolledBack, fmt.Sprintf("%.0f calls failed with it, and %.0f without", c.total.Candidate.Errors, c.total.Control.Errors)
	case pairs >= 2 && slices.Max(c.gains) < -grossLoss, pairs >= fewestPairs && best < -provenGain:
		return v1alpha1.OutcomeRolledBack, result()
	case pairs >= fewestPairs && c.throughput.mean()+2*c.throughput.standardError() < -throughputToll:
		return v1alpha1.OutcomeRolledBack, fmt.Sprintf("%s, but throughput fell by %.0f%%", result(), -100*math.Expm1(c.throughput.mean()))
	case mean >= leastGain && c.throughput.mean() >= -throughputToll && c.gains.evidenceAbove(provenGain) >= mostTrials/falseGainRisk:
		return v1alpha1.OutcomeKept, result()
	case pairs >= fewestPairs && best < leastGain, pairs >= 3*fewestPairs && mean < leastGain/2, pairs >= mostPairs:
		return v1alpha1.OutcomeNoGain, result()
	case expired && pairs >= 3*fewestPairs:
		return v1alpha1.OutcomeNoGain, result()
	case expired:
		return v1alpha1.OutcomeNotEnoughData, fmt.Sprintf("not enough data: the trial ended with %d paired samples", pairs)
	}
	return undecided, ""
}

// isClose is whether the trial has run for a while, and its gain is both small and in doubt.
func (c comparison) isClose() bool {
	mean := c.gains.mean()
	return len(c.gains) >= 2*fewestPairs && mean < 2*leastGain && mean-2*c.gains.standardError() < provenGain
}

// failsMore is whether the candidate has three standard deviations more than its share of the errors.
func (c comparison) failsMore() bool {
	control, candidate := c.total.Control, c.total.Candidate
	errors, share := control.Errors+candidate.Errors, ratio(candidate.Calls, control.Calls+candidate.Calls)
	return candidate.Errors-errors*share > 3*math.Sqrt(errors*share*(1-share))+0.5
}

func (c comparison) evidence() *v1alpha1.Evidence {
	if len(c.gains) == 0 {
		return nil
	}
	baseline := math.Exp(c.baselines.mean())
	evidence := newEvidence(v1alpha1.SourceTrial, c.objective, baseline, baseline/math.Exp(c.gains.mean()), c.total.Control.Calls+c.total.Candidate.Calls)
	evidence.Pairs = int32(len(c.gains))
	if low, high, bounded := c.gains.interval(); bounded {
		low, high := int32(math.Floor(percent(c.objective, low))), int32(math.Ceil(percent(c.objective, high)))
		evidence.LowPercent, evidence.HighPercent = &low, &high
	}
	return evidence
}

// newEvidence takes costs, in seconds per call or per byte.
func newEvidence(source v1alpha1.EvidenceSource, objective string, baseline, candidate, calls float64) *v1alpha1.Evidence {
	evidence := &v1alpha1.Evidence{
		Source: source, Objective: objective, Calls: whole(calls), GainPercent: int32(math.Round(percent(objective, math.Log(baseline/candidate)))),
		Unit: "ns/call", Baseline: whole(1e9 * baseline), Candidate: whole(1e9 * candidate),
	}
	switch objective {
	case v1alpha1.ObjectiveThroughput:
		evidence.Unit, evidence.Baseline, evidence.Candidate = "bytes/s", whole(1/baseline), whole(1/candidate)
	case v1alpha1.ObjectiveCPU:
		evidence.Unit = "cpu-ns/call"
	}
	return evidence
}

// percent turns a gain into how much throughput rises, or how much latency or CPU falls.
func percent(objective string, gain float64) float64 {
	gain = min(max(gain, -10), 10)
	if objective == v1alpha1.ObjectiveThroughput {
		return 100 * math.Expm1(gain)
	}
	return -100 * math.Expm1(-gain)
}
