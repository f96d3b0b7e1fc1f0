package tuner

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/v1alpha1"
)

type settings = v1alpha1.Settings

const mebibyte = 1 << 20

var (
	epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	fourCores = Machine{
		Cached: Fit{20e-9, 8e9, 0}, Streaming: Fit{100e-9, 12e9, 0}, Workers: Fit{20e-6, 24e9, 4 * mebibyte},
		Threads: 4, Crossover: 8 * mebibyte,
	}
)

// calls is ten seconds of a client that makes one call after another. Times are in seconds.
func calls(bytes, copying, waiting float64) Profile {
	n := 10 / (copying + waiting)
	return Profile{Seconds: 10, Processes: 1, CPUSeconds: n * (copying + min(waiting, 200e-6) + 20e-6), Groups: []Group{{
		Kind{Class: quantity(bytes), Copied: bytes > 2048},
		Tally{Calls: n, Sent: n * bytes, Timed: n, Latency: 10, Copying: n * copying, Waiting: n * waiting},
	}}}
}

func mapped(p Profile) Profile {
	p.MapCalls, p.Groups[0].Overlapped = p.Groups[0].Calls, true
	return p
}

// factors is a truth that the tuner's model knows nothing of: each KEY=VALUE multiplies the cost.
func factors(of map[string]float64) func(settings) float64 {
	return func(s settings) float64 {
		cost := 1.0
		for key, value := range s {
			if factor, matters := of[key+"="+value]; matters {
				cost *= factor
			}
		}
		return cost
	}
}

// world is a workload on a noisy machine, which gives the tuner one sample a second.
type world struct {
	*testing.T
	Input
	cost      func(settings) float64
	noise     float64
	random    *rand.Rand
	state     *v1alpha1.Tuning
	decisions []v1alpha1.Decision
	// restarts has the state go through its stored form at each step.
	restarts bool
}

func newWorld(t *testing.T, seed uint64, objective string, profile Profile, truth map[string]float64) *world {
	spec := &v1alpha1.OffloadPolicySpec{Autotune: v1alpha1.Autotune{Mode: v1alpha1.AutotuneApply, Objective: objective}}
	return &world{
		T: t, Input: Input{Now: epoch, Spec: spec, Machine: fourCores, Profile: profile},
		cost: factors(truth), noise: 0.03, random: rand.New(rand.NewPCG(seed, 0)),
	}
}

// arm is half a second of calls that each take this many milliseconds, of the clock and of a CPU.
func armOf(milliseconds float64) Arm {
	n := 500 / milliseconds
	return Arm{Calls: n, Bytes: 1000 * n, Seconds: 0.5, CPUSeconds: 0.5, Latency: map[string]Timing{"client": {n, 0.5}}}
}

// sample has a load that swings far more than any gain, and now and then a stall in one arm.
func (w *world) sample() Sample {
	load := math.Exp(0.5 * w.random.NormFloat64())
	measure := func(s settings) Arm {
		cost := w.cost(s) * load * math.Exp(w.noise*w.random.NormFloat64())
		if w.random.IntN(40) == 0 {
			cost *= 1 + w.random.ExpFloat64()/4
		}
		return armOf(cost)
	}
	return Sample{measure(w.state.Settings), measure(w.state.Trial.Settings)}
}

func (w *world) tick() {
	w.Now = w.Now.Add(time.Second)
	if w.state != nil && w.state.Trial != nil && w.cost != nil {
		w.Samples = append(w.Samples, w.sample())
	}
	state, decisions := Step(w.state, w.Input)
	if w.state, w.decisions = state, append(w.decisions, decisions...); len(decisions) > 0 {
		w.Samples = nil
	}
	if w.restarts {
		stored, err := json.Marshal(state)
		if w.state = nil; err != nil || json.Unmarshal(stored, &w.state) != nil {
			w.Fatalf("cannot store %+v: %v", state, err)
		}
	}
}

// converge returns the seconds that it took.
func (w *world) converge() int {
	w.Helper()
	for second := 1; second < 3600; second++ {
		if w.tick(); w.state.State == v1alpha1.TuningConverged {
			return second
		}
	}
	w.Fatalf("no end to the search: %+v", w.state)
	return 0
}

func (w *world) count(outcome v1alpha1.Outcome) (n int) {
	for _, decision := range w.decisions {
		if decision.Outcome == outcome {
			n++
		}
	}
	return n
}
