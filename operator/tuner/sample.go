package tuner

import (
	"maps"
	"slices"
	"time"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// fewestArmCalls is how many calls each arm needs for a sample.
const fewestArmCalls = 4

// Arm is what a workload did while one side of a trial was in force.
type Arm struct {
	Calls, Errors, Bytes float64
	// Both are summed over the workload's processes.
	Seconds, CPUSeconds float64
	// Latency is by role and size class.
	Latency map[string]Timing
}

// Timing is the sum of some calls' durations.
type Timing struct{ Calls, Seconds float64 }

// Sample is both arms over the same second or so. They took turns in it, so whatever else the
// machine was doing fell on both.
type Sample struct{ Control, Candidate Arm }

func (a Arm) plus(other Arm, weight float64) Arm {
	sum := Arm{
		Calls: a.Calls + weight*other.Calls, Errors: a.Errors + weight*other.Errors, Bytes: a.Bytes + weight*other.Bytes,
		Seconds: a.Seconds + weight*other.Seconds, CPUSeconds: a.CPUSeconds + weight*other.CPUSeconds, Latency: map[string]Timing{},
	}
	maps.Copy(sum.Latency, a.Latency)
	for class, timing := range other.Latency {
		sum.Latency[class] = Timing{sum.Latency[class].Calls + weight*timing.Calls, sum.Latency[class].Seconds + weight*timing.Seconds}
	}
	return sum
}

func (s Sample) plus(other Sample, weight float64) Sample {
	return Sample{s.Control.plus(other.Control, weight), s.Candidate.plus(other.Candidate, weight)}
}

func (s Sample) isFull() bool {
	return min(s.Control.Calls, s.Candidate.Calls) >= fewestArmCalls && min(s.Control.Seconds, s.Candidate.Seconds) > 0
}

// costs gives each arm's objective as something to make small: seconds per call or per byte.
func (s Sample) costs(objective string, slice time.Duration) (control, candidate float64) {
	switch objective {
	case v1alpha1.ObjectiveCPU:
		return ratio(s.Control.CPUSeconds, s.Control.Calls), ratio(s.Candidate.CPUSeconds, s.Candidate.Calls)
	case v1alpha1.ObjectiveThroughput:
		return s.secondsPerByte(slice)
	default:
		return s.latencies()
	}
}

// latencies weighs the size classes alike in both arms, so that neither gains by drawing smaller calls.
func (s Sample) latencies() (control, candidate float64) {
	var calls float64
	for _, class := range slices.Sorted(maps.Keys(s.Control.Latency)) {
		if a, b := s.Control.Latency[class], s.Candidate.Latency[class]; a.Calls > 0 && b.Calls > 0 {
			weight := a.Calls + b.Calls
			control, candidate, calls = control+weight*a.Seconds/a.Calls, candidate+weight*b.Seconds/b.Calls, calls+weight
		}
	}
	return ratio(control, calls), ratio(candidate, calls)
}

// secondsPerByte goes by the calls that ended in each arm. They are counted by the arm that began
// them, which flatters a deeper pipeline: each of its turns leaves more for the other arm to finish.
func (s Sample) secondsPerByte(slice time.Duration) (control, candidate float64) {
	underWay := func(arm Arm) float64 {
		var total Timing
		for _, class := range slices.Sorted(maps.Keys(arm.Latency)) {
			total = Timing{total.Calls + arm.Latency[class].Calls, total.Seconds + arm.Latency[class].Seconds}
		}
		return ratio(arm.Calls*ratio(total.Seconds, total.Calls), arm.Seconds)
	}
	// In a quarter of the rounds, the candidate's slice runs on into its next one.
	turns := 0.75 * ratio(s.Candidate.Seconds, slice.Seconds())
	handedOver := turns * (underWay(s.Candidate) - underWay(s.Control))
	cost := func(arm Arm, ended float64) float64 {
		return ratio(arm.Seconds, max(ended, arm.Calls/2)*max(1, ratio(arm.Bytes, arm.Calls)))
	}
	return cost(s.Control, s.Control.Calls+handedOver), cost(s.Candidate, s.Candidate.Calls-handedOver)
}
