package tuner

import (
	"math"
	"strings"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

var detector = Name{"vision", "detector"}

func attributes(pairs ...string) (all []*commonpb.KeyValue) {
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		all = append(all, &commonpb.KeyValue{Key: key, Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: value}}})
	}
	return all
}

// exportOf has one point of detector's for each "METRIC KEY=VALUE...".
func exportOf(instance string, points map[string]float64) *metricspb.MetricsData {
	scope := &metricspb.ScopeMetrics{}
	for series, value := range points {
		words := strings.Fields(series + " memlane.namespace=vision memlane.workload=detector")
		point := &metricspb.NumberDataPoint{Attributes: attributes(words[1:]...), Value: &metricspb.NumberDataPoint_AsDouble{AsDouble: value}}
		scope.Metrics = append(scope.Metrics, &metricspb.Metric{
			Name: words[0], Data: &metricspb.Metric_Sum{Sum: &metricspb.Sum{DataPoints: []*metricspb.NumberDataPoint{point}}},
		})
	}
	return &metricspb.MetricsData{ResourceMetrics: []*metricspb.ResourceMetrics{{
		Resource: &resourcepb.Resource{Attributes: attributes("service.instance.id=" + instance)}, ScopeMetrics: []*metricspb.ScopeMetrics{scope},
	}}}
}

func at(second float64) time.Time { return epoch.Add(seconds(second)) }

func TestOnlyCallsBetweenTwoExportsOfOneSidecarAreCounted(t *testing.T) {
	var o Observer
	for second, export := range []struct {
		instance        string
		calls, expected float64
	}{
		{"first", 1e6, 0}, {"first", 1e6 + 100, 100},
		{"restarted", 2e6, 100}, {"restarted", 50, 100}, {"restarted", math.NaN(), 100},
	} {
		o.observe(at(float64(second)/1000), "node1", exportOf(export.instance, map[string]float64{"memlane.calls": export.calls}))
		if profile, _ := o.Profile(detector, epoch); math.Round(profile.total().Calls) != export.expected {
			t.Errorf("after %+v: %g calls", export, profile.total().Calls)
		}
	}
}

func TestAProfileSumsTheNodesAndFadesWhenTrafficStops(t *testing.T) {
	var o Observer
	export := func(second, busy float64) {
		o.observe(at(second), "quiet", exportOf("a", map[string]float64{"memlane.calls": 10 * busy}))
		o.observe(at(second+2), "busy", exportOf("b", map[string]float64{"memlane.calls": 90 * busy}))
	}
	for second := 0.0; second <= 300; second += 5 {
		export(second, second)
	}
	if profile, node := o.Profile(detector, at(302)); math.Abs(profile.rate()-100) > 15 || node != "busy" {
		t.Errorf("%g calls/s, mostly on %s", profile.rate(), node)
	}
	for second := 305.0; second <= 600; second += 5 {
		export(second, 300)
	}
	if profile, _ := o.Profile(detector, at(602)); profile.total().Calls >= fewestCalls {
		t.Errorf("%g calls, five minutes after the last", profile.total().Calls)
	}
	if o.observe(at(1000), "quiet", &metricspb.MetricsData{}); len(o.Names()) > 0 || o.reports > 0 {
		t.Errorf("%v is remembered long after its last report", o.Names())
	}
}

func TestASampleWaitsForCallsInBothArms(t *testing.T) {
	var o Observer
	state := &v1alpha1.Tuning{Trial: &v1alpha1.Trial{ID: "t"}}
	for second, c := range []struct {
		control, candidate float64
		samples            int
	}{{0, 0, 0}, {50, 0, 0}, {60, 2, 0}, {70, 40, 1}, {90, 41, 1}, {95, 80, 2}} {
		const control, candidate = " memlane.trial.id=t memlane.trial.arm=control", " memlane.trial.id=t memlane.trial.arm=candidate"
		o.observe(at(float64(second)), "node1", exportOf("a", map[string]float64{
			"memlane.trial.calls" + control: c.control, "memlane.trial.wall.time" + control: float64(second) / 2,
			"memlane.trial.calls" + candidate: c.candidate, "memlane.trial.wall.time" + candidate: float64(second) / 2,
		}))
		if got := o.Samples(detector, state); len(got) != c.samples {
			t.Fatalf("%d samples after %+v", len(got), c)
		}
	}
	if last := o.Samples(detector, state)[1]; last.Control.Calls != 25 || last.Candidate.Calls != 40 || last.Candidate.Seconds != 1 {
		t.Errorf("%+v", last)
	}
}
