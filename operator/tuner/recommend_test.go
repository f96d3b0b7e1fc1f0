package tuner

import (
	"reflect"
	"testing"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func TestWhatTheModelRecommends(t *testing.T) {
	withDSA := fourCores
	withDSA.DSA = Fit{2e-6, 10e9, 64 << 10}
	served := calls(64, 0, 10e-3)
	served.Groups[0].Served, served.Groups[0].Latency, served.Groups[0].Waiting = true, 0.1, 0
	shared := calls(120*mebibyte, 5e-3, 10e-6)
	shared.CPUSeconds *= 4
	for name, c := range map[string]struct {
		objective string
		machine   Machine
		profile   Profile
		want      string
	}{
		"spinning for a slow handler is waste": {"cpu", fourCores, calls(64, 0, 2e-3), "polling.strategy=block"},
		"so is spinning between rare requests": {"cpu", fourCores, served, "polling.strategy=block"},
		"blocking would not make it faster":    {"latency", fourCores, calls(64, 0, 20e-3), ""},
		"chatty calls need their spin":         {"latency", fourCores, calls(64, 0, 4e-6), ""},
		"and it costs less than a wake-up":     {"cpu", fourCores, calls(64, 0, 4e-6), ""},
		"workers pay off below the threshold":  {"latency", fourCores, calls(3*mebibyte, 250e-6, 10e-6), "offloadThreshold=1Mi"},
		"one thread copies with the least CPU": {"cpu", fourCores, shared, "copyThreads=1"},
		"four cores outrun this DSA":           {"throughput", withDSA, calls(120*mebibyte, 12e-3, 10e-6), "engine=cpu"},
		"but DSA is what frees the cores":      {"cpu", withDSA, calls(120*mebibyte, 12e-3, 10e-6), ""},
	} {
		w := newWorld(t, 1, c.objective, c.profile, nil)
		w.Machine, w.Spec.Autotune.Mode = c.machine, v1alpha1.AutotuneRecommend
		w.tick()
		var got string
		if advice := w.state.Recommendation; advice != nil {
			got = DescribeChanges(advice.Changes)
			if e := advice.Evidence; e.Source != v1alpha1.SourceModel || e.GainPercent < 5 || e.Calls == 0 || advice.Reason == "" {
				t.Errorf("%s: %+v", name, advice)
			}
		}
		if got != c.want || w.state.InForce() != nil {
			t.Errorf("%s: recommends %q, want %q; in force: %+v", name, got, c.want, w.state.InForce())
		}
	}
}

func TestAdviceStandsThroughNoiseAndPausesUntilTheTrafficOrThePolicyChanges(t *testing.T) {
	for name, change := range map[string]func(*world){
		"chatty traffic": func(w *world) { w.Profile = calls(64, 0, 4e-6) },
		"it is followed": func(w *world) { w.Spec.Polling.Strategy = "block" },
	} {
		w := newWorld(t, 1, "cpu", calls(64, 0, 2e-3), nil)
		w.Spec.Autotune.Mode = ""
		w.tick()
		advised := w.state
		for _, w.Profile = range []Profile{{}, calls(80, 0, 3e-3)} {
			if w.tick(); advised.State != v1alpha1.TuningRecommending || !reflect.DeepEqual(w.state, advised) {
				t.Errorf("%+v became %+v", advised, w.state)
			}
		}
		change(w)
		if w.tick(); w.state.Recommendation != nil || w.state.State != v1alpha1.TuningConverged {
			t.Errorf("%s: %+v", name, w.state)
		}
	}
}
