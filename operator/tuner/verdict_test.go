package tuner

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func TestLookingAfterEverySampleKeepsTheErrorRateWhateverTheNoise(t *testing.T) {
	const runs, alpha = 2000, 0.05
	for name, noise := range map[string]func(*rand.Rand) float64{
		"normal":     func(r *rand.Rand) float64 { return 0.1 * r.NormFloat64() },
		"two-valued": func(r *rand.Rand) float64 { return 0.2 * float64(2*r.IntN(2)-1) },
		"no mean":    func(r *rand.Rand) float64 { return 0.05 * r.NormFloat64() / r.NormFloat64() },
	} {
		random, fooled := rand.New(rand.NewPCG(1, 2)), 0
		for range runs {
			for g := (gains{}); len(g) < mostPairs; {
				if g = append(g, noise(random)); g.evidenceAbove(0) >= 1/alpha {
					fooled++
					break
				}
			}
		}
		if fooled == 0 || fooled > runs*alpha {
			t.Errorf("%s noise passed for a gain in %d of %d runs", name, fooled, runs)
		}
	}
}

func TestTheIntervalHoldsTheTrueGain(t *testing.T) {
	random, missed := rand.New(rand.NewPCG(3, 4)), 0
	for range 200 {
		g := make(gains, 15)
		for i := range g {
			g[i] = 0.2 + 0.05*random.NormFloat64()
		}
		if low, high, bounded := g.interval(); !bounded || high-low > 0.25 || low > 0.2 || high < 0.2 {
			missed++
		}
	}
	if _, _, bounded := (gains{0.2, 0.2, 0.2}).interval(); missed > 10 || bounded {
		t.Errorf("%d of 200 intervals missed; three samples gave one: %t", missed, bounded)
	}
}

func TestHowManySamplesEachVerdictTakes(t *testing.T) {
	for name, c := range map[string]struct {
		objective string
		candidate func(*Arm)
		want      v1alpha1.Outcome
		samples   int
	}{
		"twice as slow":     {"latency", func(a *Arm) { *a = armOf(2) }, v1alpha1.OutcomeRolledBack, 2},
		"a little slower":   {"latency", func(a *Arm) { *a = armOf(1.05) }, v1alpha1.OutcomeRolledBack, 4},
		"the same":          {"latency", func(*Arm) {}, v1alpha1.OutcomeNoGain, 4},
		"twice as fast":     {"latency", func(a *Arm) { *a = armOf(0.5) }, v1alpha1.OutcomeKept, 10},
		"fast, but failing": {"latency", func(a *Arm) { *a = armOf(0.5); a.Errors = 40 }, v1alpha1.OutcomeRolledBack, 1},
		"frugal, but slow":  {"cpu", func(a *Arm) { *a = armOf(2); a.CPUSeconds /= 10 }, v1alpha1.OutcomeRolledBack, 4},
	} {
		sample := Sample{armOf(1), armOf(1)}
		c.candidate(&sample.Candidate)
		var samples []Sample
		var got v1alpha1.Outcome
		for got == undecided {
			samples = append(samples, sample)
			got, _ = compare(samples, c.objective, shortestSlice).verdict(false)
		}
		if got != c.want || len(samples) != c.samples {
			t.Errorf("%s: %s after %d samples, want %s after %d", name, got, len(samples), c.want, c.samples)
		}
	}
}

func TestOnlyAGainThatIsSmallAndInDoubtIsPostponed(t *testing.T) {
	for _, c := range []struct {
		gain, noise float64
		want        bool
	}{{0.06, 0.3, true}, {0.2, 0.3, false}, {0.06, 0.01, false}} {
		trial := comparison{gains: slices.Repeat(gains{c.gain - c.noise, c.gain + c.noise}, fewestPairs)}
		if trial.isClose() != c.want {
			t.Errorf("a gain of %g ± %g: postponed is %t", c.gain, c.noise, !c.want)
		}
	}
}

func TestAnArmGainsNothingByDrawingSmallerCalls(t *testing.T) {
	mix := func(small, large float64) Arm {
		return Arm{Latency: map[string]Timing{"1Ki": {small, small * 5e-6}, "64Mi": {large, large * 5e-3}}}
	}
	if control, candidate := (Sample{mix(100, 20), mix(110, 10)}).latencies(); math.Abs(control/candidate-1) > 1e-9 {
		t.Errorf("%g against %g", candidate, control)
	}
}

func TestADeeperPipelineGainsNothingByLeavingCallsToTheOtherArm(t *testing.T) {
	// The server ends 100 calls a second in either arm. Each of the candidate's 30 turns in 10 s
	// starts 4 more than it ends.
	pipeline := func(started, depth float64) Arm {
		return Arm{Calls: started, Bytes: started, Seconds: 10, Latency: map[string]Timing{"client": {started, started * depth / 100}}}
	}
	sample := Sample{pipeline(1000-120, 4), pipeline(1000+120, 8)}
	if control, candidate := sample.secondsPerByte(250 * time.Millisecond); math.Log(control/candidate) > provenGain {
		t.Errorf("%g calls/s against %g", 1/candidate, 1/control)
	}
}
