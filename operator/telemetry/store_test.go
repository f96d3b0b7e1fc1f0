package telemetry_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/telemetry/simulated"
)

var (
	epoch    = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	camera   = telemetry.Name{Namespace: "vision", Name: "camera"}
	detector = telemetry.Name{Namespace: "vision", Name: "detector"}
)

func at(step int) time.Time { return epoch.Add(time.Duration(step) * telemetry.Step) }

// pair has the camera call the detector, for an hour before the first step.
func pair(perSecond float64, latency time.Duration) simulated.Sidecar {
	calls := simulated.Calls{
		Flow:      telemetry.Flow{Service: detector, Peer: detector, Operation: "infer", Path: "shared"},
		PerSecond: perSecond, ErrorsPerSecond: 1, Bytes: 3 << 20, Latency: latency,
	}
	answers := calls
	answers.Served, answers.Peer, answers.Bytes = true, camera, 100
	return simulated.Sidecar{Started: epoch.Add(-time.Hour), Workloads: []simulated.Workload{
		{Name: camera, Cores: 0.5, Calls: []simulated.Calls{calls}},
		{Name: detector, Cores: 1, Calls: []simulated.Calls{answers}},
	}}
}

// run has each sidecar report at each step from first to last.
func run(store *telemetry.Store, first, last int, sidecars ...simulated.Sidecar) *telemetry.View {
	for step := first; step <= last; step++ {
		for i, sidecar := range sidecars {
			store.Add(fmt.Sprint("node", i), sidecar.Export(at(step)), at(step))
		}
		store.Advance(at(step))
	}
	return store.View()
}

func near(t *testing.T, what string, got float32, want float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= want/1000) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestNodesAddUpAndTotalsCountACallOnce(t *testing.T) {
	store := telemetry.NewStore(telemetry.DefaultLimits)
	view := run(store, 0, 2, pair(90, 25*time.Microsecond), pair(10, 4*time.Millisecond))
	s := view.Workloads[camera].Load.Summary()
	near(t, "calls", s.Made, 100)
	near(t, "errors", s.Errors, 2)
	near(t, "bytes", s.Bytes, 100*(3<<20))
	near(t, "CPU", s.CPU, 1)
	near(t, "p50, five ninths into 20-30 µs", s.P50, 20e-6+10e-6*5/9)
	near(t, "p99, nine tenths into 3-5 ms", s.P99, 4.8e-3)
	near(t, "mean copy", s.Phases[1], (0.9*25e-6+0.1*4e-3)/3)
	near(t, "served", view.Workloads[detector].Load.Served, 100)

	totals := store.TotalSeries(telemetry.FiveMinutes)
	if len(totals) != 2 {
		t.Fatalf("three reports gave %d points", len(totals))
	}
	near(t, "total calls", totals[1].Value.Made, 100)
	near(t, "total CPU", totals[1].Value.CPU, 3)
	near(t, "calls of up to 4Mi", store.WorkloadPast(camera, telemetry.FiveMinutes).Sizes[6], 100*10)
}

func TestTheFirstReportIsOnlyABaseline(t *testing.T) {
	view := run(telemetry.NewStore(telemetry.DefaultLimits), 0, 0, pair(100, time.Millisecond))
	if w := view.Workloads[camera]; w.Measured || w.Load.Made != 0 {
		t.Errorf("an hour's calls were taken for a rate: %+v", w.Load.Made)
	}
}

func TestCountersThatStartAgainGiveTheirTrueRate(t *testing.T) {
	for name, keepsInstance := range map[string]bool{"a new sidecar": false, "a series dropped and begun again": true} {
		// The second rate takes the new count past the old one, so only the start shows the reset.
		for _, perSecond := range []float64{40, 1e6} {
			store, old := telemetry.NewStore(telemetry.DefaultLimits), pair(100, time.Millisecond)
			run(store, 0, 1, old)
			restarted := pair(perSecond, time.Millisecond)
			restarted.Started = at(1)
			export := restarted.Export(at(2))
			if keepsInstance {
				export.ResourceMetrics[0].Resource = old.Export(at(2)).ResourceMetrics[0].Resource
			}
			store.Add("node0", export, at(2))
			store.Advance(at(2))
			near(t, "calls after "+name, store.View().Workloads[camera].Load.Made, perSecond)
		}
	}
}

func TestALostReportIsBridgedAndASilentNodeGoesStale(t *testing.T) {
	store, sidecar := telemetry.NewStore(telemetry.DefaultLimits), pair(100, time.Millisecond)
	run(store, 0, 1, sidecar)
	near(t, "calls while a report is late", run(store, 2, 3).Workloads[camera].Load.Made, 100)
	near(t, "calls once it comes", run(store, 4, 4, sidecar).Workloads[camera].Load.Made, 100)

	view := run(store, 5, 10)
	if w := view.Workloads[camera]; view.Nodes["node0"].Reporting || len(w.Nodes) != 0 || w.Load.Made != 0 || !w.Newest.Equal(at(4)) {
		t.Errorf("a silent node still counts: %+v", w)
	}
	if series := store.WorkloadPast(camera, telemetry.FiveMinutes).Series; !series[len(series)-1].Time.Equal(at(8)) {
		t.Errorf("the history goes on to %v", series[len(series)-1].Time)
	}
	if view = run(store, 11, 730); len(view.Workloads)+len(view.Nodes) != 0 {
		t.Errorf("after an hour it is still known: %+v", view)
	}
}

func TestEachWindowKeepsSixtyPoints(t *testing.T) {
	store := telemetry.NewStore(telemetry.DefaultLimits)
	run(store, 0, 840, pair(100, time.Millisecond))
	for _, window := range []telemetry.Window{telemetry.FiveMinutes, telemetry.QuarterHour, telemetry.Hour} {
		series := store.WorkloadPast(camera, window).Series
		if len(series) != 60 || !series[0].Time.Equal(at(840).Add(window.Step()-window.Length())) {
			t.Fatalf("%s has %d points from %v", window.Length(), len(series), series[0].Time)
		}
		near(t, "calls", series[30].Value.Made, 100)
	}
}

func TestFlowsBeyondTheLimitKeepTotalsExact(t *testing.T) {
	sidecar := pair(1, time.Millisecond)
	sidecar.Workloads = sidecar.Workloads[:1]
	calls := &sidecar.Workloads[0].Calls
	for i := range 99 {
		*calls = append(*calls, (*calls)[0])
		(*calls)[i+1].Operation, (*calls)[i+1].PerSecond = fmt.Sprint("operation", i), 2
	}
	store := telemetry.NewStore(telemetry.Limits{Series: 1000, SeriesPerNode: 10, Histories: 10})
	run(store, 0, 1, sidecar)
	slices.Reverse(*calls)
	view := run(store, 2, 2, sidecar)
	if w := view.Workloads[camera]; len(w.Flows) != 10 || !view.Truncated {
		t.Errorf("%d flows, and truncated is %v", len(w.Flows), view.Truncated)
	}
	near(t, "calls", view.Workloads[camera].Load.Made, 199)
}

func TestOneNodeCannotCrowdOutAnother(t *testing.T) {
	greedy := simulated.Sidecar{Started: epoch}
	for i := range 500 {
		greedy.Workloads = append(greedy.Workloads, simulated.Workload{Name: telemetry.Name{Namespace: "greedy", Name: fmt.Sprint(i)}})
	}
	store := telemetry.NewStore(telemetry.Limits{Series: 100, SeriesPerNode: 100, SeriesAlwaysPerNode: 4, Histories: 20})
	view := run(store, 0, 2, greedy, pair(100, time.Millisecond))
	near(t, "the other node's calls", view.Workloads[camera].Load.Made, 100)
	histories := 0
	for name := range view.Workloads {
		histories += min(len(store.WorkloadPast(name, telemetry.Hour).Series), 1)
	}
	if len(view.Workloads) != 102 || histories != 20 {
		t.Errorf("%d workloads and %d histories", len(view.Workloads), histories)
	}
}

func TestValuesThatCannotBeCountsAreIgnored(t *testing.T) {
	for _, value := range []float64{math.NaN(), math.Inf(1), -5, 1e300} {
		store, sidecar := telemetry.NewStore(telemetry.DefaultLimits), pair(100, time.Millisecond)
		run(store, 0, 0, sidecar)
		export := sidecar.Export(at(1))
		for _, metric := range export.ResourceMetrics[0].ScopeMetrics[0].Metrics {
			if metric.Name == "memlane.cpu.time" {
				metric.GetSum().DataPoints[0].Value = &metricspb.NumberDataPoint_AsDouble{AsDouble: value}
			}
		}
		store.Add("node0", export, at(1))
		store.Advance(at(1))
		near(t, fmt.Sprint("CPU from ", value), store.View().Workloads[camera].Load.CPU, 0)
	}
}

func TestAChosenSettingIsAChangeAndAnotherDefaultIsNot(t *testing.T) {
	store, sidecar := telemetry.NewStore(telemetry.DefaultLimits), pair(100, time.Millisecond)
	settings := []telemetry.Setting{{Key: "copyThreads", Value: "4", Source: "default"}, {Key: "copyThreads", Value: "2", Source: "default"}, {Key: "copyThreads", Value: "1", Source: "tuner"}}
	for i := range settings {
		sidecar.Workloads[0].Settings = settings[i : i+1]
		run(store, 2*i, 2*i+1, sidecar)
	}
	changes := store.WorkloadPast(camera, telemetry.FiveMinutes).Changes
	if len(changes) != 1 || !changes[0].Time.Equal(at(4)) || changes[0].Settings[0] != (telemetry.SettingChange{From: settings[1], To: settings[2]}) {
		t.Errorf("changes: %+v", changes)
	}
}
