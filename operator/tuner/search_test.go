package tuner

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func slowHandler(t *testing.T, seed uint64) *world {
	return newWorld(t, seed, v1alpha1.ObjectiveCPU, calls(256<<10, 20e-6, 2e-3), map[string]float64{"polling.strategy=block": 0.4})
}

func TestWorkloadsWhoseBestSettingsDifferEachFindTheirsFromBadOnes(t *testing.T) {
	for name, c := range map[string]struct {
		objective   string
		profile     Profile
		truth       map[string]float64
		start, best settings
	}{
		"small and chatty": {
			v1alpha1.ObjectiveLatency, calls(64, 0, 30e-6), map[string]float64{"polling.strategy=block": 8},
			settings{"polling.strategy": "block"}, nil,
		},
		"a few MiB": {
			v1alpha1.ObjectiveLatency, calls(4*mebibyte, 200e-6, 300e-6),
			map[string]float64{"cacheInjection=never": 1.5, "polling.strategy=block": 1.1, "polling.spinBudget=1000us": 0.8, "copyThreads=2": 0.85},
			settings{"cacheInjection": "never", "polling.strategy": "block"}, settings{"polling.spinBudget": "1000us", "copyThreads": "2"},
		},
		"120 MiB streamed": {
			v1alpha1.ObjectiveThroughput, mapped(calls(120*mebibyte, 10e-3, 10e-3)),
			map[string]float64{"mode=sync": 1.8, "cacheInjection=always": 1.4, "copyThreads=1": 1.5, "copyThreads=8": 0.8, "pipelineDepth=8": 0.85},
			settings{"mode": "sync", "cacheInjection": "always", "copyThreads": "1"}, settings{"copyThreads": "8", "pipelineDepth": "8"},
		},
	} {
		found := 0
		for seed := range uint64(20) {
			w := newWorld(t, seed, c.objective, c.profile, c.truth)
			w.state = &v1alpha1.Tuning{Settings: c.start}
			for range 120 {
				w.tick()
			}
			if w.cost(w.state.Settings) <= 1.1*w.cost(c.best) {
				found++
			}
		}
		// Giving up a good candidate by bad luck is allowed for; the next search tries it again.
		if found < 17 {
			t.Errorf("%s: only %d of 20 runs came within 10%% of the best in 120 samples", name, found)
		}
	}
}

func TestSmallGainsInMuchNoiseDoNotHoldUpALargeOne(t *testing.T) {
	const runs = 30
	var soon, retried int
	for seed := range uint64(runs) {
		// The model puts blocking last, and knows nothing of these gains.
		w := newWorld(t, seed, v1alpha1.ObjectiveThroughput, mapped(calls(120*mebibyte, 10e-3, 10e-3)), nil)
		w.noise, w.cost = 0.12, func(s settings) float64 {
			return factors(map[string]float64{"polling.strategy=block": 0.6})(s) * math.Pow(0.95, float64(len(s)))
		}
		for range 80 {
			w.tick()
		}
		if w.state.Settings["polling.strategy"] == "block" {
			soon++
		}
		w.converge()
		if len(w.decisions) > mostTrials {
			t.Fatalf("a search of %d trials", len(w.decisions))
		}
		if i := slices.IndexFunc(w.decisions, func(d v1alpha1.Decision) bool { return strings.Contains(d.Message, "too close to call") }); i >= 0 &&
			slices.ContainsFunc(w.decisions[i+1:], func(d v1alpha1.Decision) bool { return slices.Equal(d.Changes, w.decisions[i].Changes) }) {
			retried++
		}
	}
	if soon < runs*8/10 || retried < runs/2 {
		t.Errorf("of %d runs, %d found the large gain in 80 samples, and %d tried a postponed candidate again", runs, soon, retried)
	}
}

func TestWhereNothingHelpsNothingChanges(t *testing.T) {
	var trials, kept int
	for seed := range uint64(160) {
		w := newWorld(t, seed, v1alpha1.ObjectiveLatency, mapped(calls(4*mebibyte, 200e-6, 300e-6)), nil)
		w.noise = []float64{0.01, 0.05, 0.15, 0.4}[seed%4]
		w.converge()
		trials, kept = trials+len(w.decisions), kept+w.count(v1alpha1.OutcomeKept)
	}
	if trials < 1000 || float64(kept) > float64(trials)*falseGainRisk/mostTrials {
		t.Errorf("%d of %d useless candidates were kept", kept, trials)
	}
}

func TestAGainThatIsRealButSmallIsNotKept(t *testing.T) {
	w := slowHandler(t, 1)
	w.cost, w.noise = factors(map[string]float64{"polling.strategy=block": 0.97}), 0.001
	if w.converge(); w.state.Settings != nil {
		t.Errorf("kept %v", w.state.Settings)
	}
}

func TestAKeptCandidateComesWithItsEvidence(t *testing.T) {
	w := slowHandler(t, 1)
	w.converge()
	first, want := w.decisions[0], settings{"polling.strategy": "block"}
	if e := first.Evidence; first.Outcome != v1alpha1.OutcomeKept || e.Source != v1alpha1.SourceTrial || e.Unit != "cpu-ns/call" ||
		*e.LowPercent > 60 || *e.HighPercent < 60 || *e.HighPercent-*e.LowPercent > 20 || e.Candidate >= e.Baseline {
		t.Errorf("a gain of 60%% was reported as %s", DescribeDecision(first))
	}
	if !maps.Equal(w.state.Settings, want) || !maps.Equal(w.state.Recommendation.Settings, want) {
		t.Errorf("ended with %+v", w.state)
	}
}

func TestARestartAtAnyStepChangesNoDecision(t *testing.T) {
	steady, restarted := slowHandler(t, 7), slowHandler(t, 7)
	restarted.restarts = true
	for second := range 1200 {
		steady.tick()
		if restarted.tick(); !equality.Semantic.DeepEqual(steady.state, restarted.state) {
			t.Fatalf("after %d s:\n%+v\n%+v", second, steady.state, restarted.state)
		}
	}
	if len(steady.decisions) <= len(steady.state.Decisions)/2 || len(steady.state.Decisions) > mostDecisions {
		t.Errorf("%d decisions, of which %d are stored", len(steady.decisions), len(steady.state.Decisions))
	}
}

func TestAFieldThatAPersonSetIsNeverTriedAndTheSpecIsNeverWritten(t *testing.T) {
	w := newWorld(t, 1, v1alpha1.ObjectiveCPU, mapped(calls(16*mebibyte, 1e-3, 2e-3)), map[string]float64{"polling.strategy=block": 0.4, "cacheInjection=always": 0.5})
	w.Spec.Polling.Strategy, w.Spec.CacheInjection, w.Spec.Mode = "hybrid", "never", "pipelined"
	before := w.Spec.DeepCopy()
	w.converge()
	for _, decision := range w.decisions {
		if slices.ContainsFunc(decision.Changes, func(c v1alpha1.Change) bool { return before.Pinned()[c.Key] != "" }) {
			t.Error(DescribeDecision(decision))
		}
	}
	if len(w.decisions) == 0 || !reflect.DeepEqual(before, w.Spec) {
		t.Errorf("%d decisions, and the spec is %+v", len(w.decisions), w.Spec)
	}
}

func TestTunedSettingsGiveWayToAPerson(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*v1alpha1.OffloadPolicySpec)
		advises bool
	}{
		"sets the field":   {func(s *v1alpha1.OffloadPolicySpec) { s.Polling.Strategy = "spin" }, false},
		"switches it off":  {func(s *v1alpha1.OffloadPolicySpec) { s.Autotune.Mode = v1alpha1.AutotuneOff }, false},
		"only wants ideas": {func(s *v1alpha1.OffloadPolicySpec) { s.Autotune.Mode = v1alpha1.AutotuneRecommend }, true},
	} {
		w := slowHandler(t, 1)
		for w.count(v1alpha1.OutcomeKept) == 0 {
			w.tick()
		}
		c.edit(w.Spec)
		w.tick()
		advises := w.state.Recommendation != nil && w.state.Recommendation.Evidence.Source == v1alpha1.SourceTrial
		if w.state.Settings != nil || w.count(v1alpha1.OutcomeAbandoned) != 1 || w.count(v1alpha1.OutcomeWithdrawn) != 1 || advises != c.advises {
			t.Errorf("a person %s: %+v", name, w.state)
		}
	}
}

func TestEachSearchThatFindsNothingDoublesTheRest(t *testing.T) {
	w := slowHandler(t, 1)
	w.cost = factors(nil)
	for _, want := range []time.Duration{15, 30, 60, 120, 240, 480, 960, 1440, 1440} {
		w.converge()
		rested := w.state.DeepCopy()
		if got := rested.Search.ResumeTime.Sub(w.Now); got != want*time.Minute {
			t.Fatalf("a rest of %s, want %d minutes", got, want)
		}
		w.Now = rested.Search.ResumeTime.Add(-2 * time.Second)
		if w.tick(); !reflect.DeepEqual(w.state, rested) {
			t.Fatalf("the state changed during a rest: %+v", w.state)
		}
	}
}

func TestAChangeOfTrafficEndsTheRest(t *testing.T) {
	w := slowHandler(t, 1)
	w.converge()
	w.Now = w.Now.Add(2 * time.Minute)
	w.Profile = calls(300<<10, 25e-6, 3e-3)
	if w.tick(); w.state.Trial != nil {
		t.Fatal("a slightly busier hour started a search")
	}
	w.Profile, w.cost = calls(64, 0, 5e-6), factors(map[string]float64{"polling.strategy=block": 5})
	if seconds := w.converge(); seconds > 120 || w.state.Settings != nil || w.state.Recommendation != nil {
		t.Errorf("after %d s of chatty calls: %+v", seconds, w.state)
	}
}

func TestTooFewCallsGiveNotEnoughData(t *testing.T) {
	for _, mode := range []v1alpha1.AutotuneMode{v1alpha1.AutotuneApply, v1alpha1.AutotuneRecommend} {
		for _, profile := range []Profile{{}, calls(mebibyte, 1e-4, 1)} {
			w := slowHandler(t, 1)
			w.Spec.Autotune.Mode, w.Profile = mode, profile
			if w.tick(); w.state.State != v1alpha1.TuningNotEnoughData || !strings.HasPrefix(w.state.Message, "not enough data") || w.state.Trial != nil {
				t.Errorf("%s: %+v", mode, w.state)
			}
		}
	}
}

func TestATrialWithoutSamplesExpiresAndChangesNothing(t *testing.T) {
	w := slowHandler(t, 1)
	w.tick()
	w.cost, w.Profile, w.Now = nil, Profile{}, w.state.Trial.ExpiryTime.Time
	if w.tick(); w.count(v1alpha1.OutcomeNotEnoughData) != 1 || w.state.InForce() != nil {
		t.Errorf("%+v", w.state)
	}
}

func TestNoTrialRunsWhileTheHostHoldsIt(t *testing.T) {
	w := slowHandler(t, 1)
	w.tick()
	w.Hold = "it is not its turn"
	if w.tick(); w.state.Trial != nil || w.state.Message != "waiting: it is not its turn" {
		t.Errorf("%+v", w.state)
	}
}
