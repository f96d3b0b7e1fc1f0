package tuner

import (
	"math"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	fewestCalls   = 30
	fewestSeconds = 2
)

// Kind is what sets calls apart for the model.
type Kind struct {
	// Served is for calls that the workload answers, rather than makes.
	Served bool
	// Class is the size class of what the workload sends, as metrics name it.
	Class string
	// Copied is false for a payload that travels in the ring or is built in place.
	Copied bool
	// Overlapped is for async and pipelined calls.
	Overlapped bool
}

// Tally sums calls. Times are in seconds.
type Tally struct {
	Calls, Sent, Received float64
	// Timed is how many calls the times are the sums of.
	Timed, Latency, Copying, Waiting float64
}

// Group is the calls of one kind.
type Group struct {
	Kind
	Tally
}

// Profile is a workload's recent traffic.
type Profile struct {
	// Seconds is the time that the sums span.
	Seconds    float64
	Groups     []Group
	MapCalls   float64
	CPUSeconds float64
	Processes  float64
}

func (t Tally) plus(other Tally, weight float64) Tally {
	return Tally{
		Calls: t.Calls + weight*other.Calls, Sent: t.Sent + weight*other.Sent, Received: t.Received + weight*other.Received,
		Timed: t.Timed + weight*other.Timed, Latency: t.Latency + weight*other.Latency,
		Copying: t.Copying + weight*other.Copying, Waiting: t.Waiting + weight*other.Waiting,
	}
}

func (t Tally) meanLatency() float64 { return ratio(t.Latency, t.Timed) }

func (t Tally) meanSent() float64 { return ratio(t.Sent, t.Calls) }

func (p Profile) total() Tally {
	var total Tally
	for _, group := range p.Groups {
		total = total.plus(group.Tally, 1)
	}
	return total
}

func (p Profile) isEnough() bool {
	total := p.total()
	return total.Calls >= fewestCalls && total.Latency > 0 && p.Seconds >= fewestSeconds
}

func (p Profile) rate() float64 { return ratio(p.total().Calls, p.Seconds) }

// concurrency is the mean number of calls under way, by Little's law.
func (p Profile) concurrency() float64 { return p.rate() * p.total().meanLatency() }

// usesMap is whether enough calls come from `map` for its mode and depth to matter.
func (p Profile) usesMap() bool { return p.MapCalls >= leastGain*p.total().Calls }

func (p Profile) traffic() *v1alpha1.Traffic {
	total := p.total()
	return &v1alpha1.Traffic{
		CallsPerSecond: whole(math.Ceil(p.rate())), MeanBytes: whole(ratio(total.Sent+total.Received, total.Calls)),
		MeanLatencyNanoseconds: whole(1e9 * total.meanLatency()), Concurrency: int32(min(math.Ceil(p.concurrency()), math.MaxInt32)),
	}
}

// differsFrom is whether the traffic has changed by more than a busy hour or a noisy neighbour would.
func (p Profile) differsFrom(was *v1alpha1.Traffic) bool {
	if was == nil {
		return true
	}
	apart := func(a, b, floor, factor int64) bool { return max(a, b, floor)/max(min(a, b), floor) >= factor }
	is := p.traffic()
	return apart(is.MeanBytes, was.MeanBytes, 4096, 2) || apart(is.CallsPerSecond, was.CallsPerSecond, 1, 8) ||
		apart(is.MeanLatencyNanoseconds, was.MeanLatencyNanoseconds, 1000, 4) || apart(int64(is.Concurrency), int64(was.Concurrency), 1, 4)
}

func ratio(a, b float64) float64 {
	if b <= 0 {
		return 0
	}
	return a / b
}

// whole rounds to a number that JavaScript reads exactly.
func whole(value float64) int64 { return int64(math.Round(min(value, 1<<53))) }
