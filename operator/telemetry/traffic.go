// Package telemetry receives the sidecars' OTLP exports, and keeps current rates and a short history.
package telemetry

import "slices"

// Name is that of a workload or a service.
type Name struct{ Namespace, Name string }

// Flow is one workload's calls of one operation, to or from one peer, by one path. The calls that
// were beyond a limit have only Served set.
type Flow struct {
	// Served is whether the workload answers these calls, rather than makes them.
	Served          bool
	Service, Peer   Name
	Operation, Path string
}

// Engines are the ways in which a payload gets into shared memory.
var Engines = [...]string{"inline", "in-place", "cpu", "dsa", "dsa-model", "gpu", "gpu-model"}

// Phases are the parts of a call's time.
var Phases = [...]string{"queue", "copy", "wait", "handler"}

// SizeClasses are named by their inclusive upper bounds, each four times the last.
var SizeClasses = [...]string{"1Ki", "4Ki", "16Ki", "64Ki", "256Ki", "1Mi", "4Mi", "16Mi", "64Mi", "256Mi", "+Inf"}

// Bounds are the upper bounds of a duration's buckets, in seconds. One more bucket has the rest.
var Bounds = [...]float64{
	1e-6, 2e-6, 3e-6, 5e-6, 7e-6, 1e-5, 2e-5, 3e-5, 5e-5, 7e-5, 1e-4, 2e-4, 3e-4, 5e-4, 7e-4,
	1e-3, 2e-3, 3e-3, 5e-3, 7e-3, 1e-2, 2e-2, 3e-2, 5e-2, 7e-2, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 2, 3, 5, 7, 10,
}

// The places of a flow's counters.
const (
	calls = iota
	failures
	payloadBytes
	timedCalls
	firstPhase
	firstEngine = firstPhase + len(Phases)
	firstBucket = firstEngine + len(Engines)
	counters    = firstBucket + len(Bounds) + 1
)

// Traffic is how fast each of a flow's counters grows. Traffic adds up.
type Traffic [counters]float32

// Add adds other to t.
func (t *Traffic) Add(other *Traffic) {
	for i := range t {
		t[i] += other[i]
	}
}

// Calls is per second, failed ones included.
func (t *Traffic) Calls() float32 { return t[calls] }

// Errors is per second.
func (t *Traffic) Errors() float32 { return t[failures] }

// Bytes is per second, sent and received.
func (t *Traffic) Bytes() float32 { return t[payloadBytes] }

// ByEngine is the calls per second for each of Engines.
func (t *Traffic) ByEngine() []float32 { return t[firstEngine:firstBucket] }

// MainEngine is the one that most calls took, or empty.
func (t *Traffic) MainEngine() string {
	if most := slices.Max(t.ByEngine()); most > 0 {
		return Engines[slices.Index(t.ByEngine(), most)]
	}
	return ""
}

// Quantile is a call's duration in seconds, interpolated within its bucket, or 0 if none was timed.
func (t *Traffic) Quantile(q float64) float32 {
	var total float64
	for _, count := range t[firstBucket:] {
		total += float64(count)
	}
	if total == 0 {
		return 0
	}
	rank, lower := q*total, 0.0
	for i, upper := range Bounds {
		count := float64(t[firstBucket+i])
		if count >= rank {
			return float32(lower + (upper-lower)*rank/count)
		}
		rank, lower = rank-count, upper
	}
	return float32(lower)
}

// Load is the traffic of a workload, or of several together.
type Load struct {
	Traffic Traffic
	// Made and Served are calls per second.
	Made, Served float32
	// CPU is in cores.
	CPU float32
}

// Add adds other to l.
func (l *Load) Add(other *Load) {
	l.Traffic.Add(&other.Traffic)
	l.Made, l.Served, l.CPU = l.Made+other.Made, l.Served+other.Served, l.CPU+other.CPU
}

// Summary is a load with its histogram boiled down, which is small enough to keep a history of.
type Summary struct {
	Made, Served, Errors, Bytes, CPU float32
	// P50 and P99 are 0 if no call was timed.
	P50, P99 float32
	// Phases are the mean seconds of a call in each.
	Phases [len(Phases)]float32
}

// Summary describes the load.
func (l *Load) Summary() Summary { return l.meanOf(1) }

// meanOf summarises a sum of loads that came one after the other.
func (l *Load) meanOf(loads float32) Summary {
	t := &l.Traffic
	s := Summary{
		Made: l.Made / loads, Served: l.Served / loads, Errors: t.Errors() / loads, Bytes: t.Bytes() / loads, CPU: l.CPU / loads,
		P50: t.Quantile(0.5), P99: t.Quantile(0.99),
	}
	if t[timedCalls] > 0 {
		for i := range s.Phases {
			s.Phases[i] = t[firstPhase+i] / t[timedCalls]
		}
	}
	return s
}

// Sizes are a figure for each of SizeClasses.
type Sizes [len(SizeClasses)]float32

func (s *Sizes) add(other *Sizes, times float32) {
	for i := range s {
		s[i] += other[i] * times
	}
}

// Setting is a setting in force.
type Setting struct{ Key, Value, Source string }
