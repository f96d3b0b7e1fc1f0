package tuner

import (
	"math"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
)

// Bounds on what one export can make the tuner keep for a workload. A sidecar stays well within them.
const (
	mostKinds        = 96
	mostTrialsAtOnce = 64
)

// totals are one workload's cumulative counters on one node.
type totals struct {
	kinds                           map[Kind]Tally
	mapCalls, cpuSeconds, processes float64
	trials                          map[string]Sample
}

// labels are the attributes of a data point that the tuner reads.
type labels struct {
	Name
	role, class, engine, mode, phase, trial, arm string
}

// point is a sum's value, or a histogram's sum and count.
type point struct {
	labels
	value, count float64
}

// readers add a point of each metric that the tuner uses to its workload's totals.
var readers = map[string]func(*totals, point){
	"memlane.calls":         tally(func(p point) Tally { return Tally{Calls: p.value} }),
	"memlane.call.sent":     tally(func(p point) Tally { return Tally{Sent: p.value} }),
	"memlane.call.received": tally(func(p point) Tally { return Tally{Received: p.value} }),
	"memlane.call.duration": tally(func(p point) Tally { return Tally{Timed: p.count, Latency: p.value} }),
	"memlane.call.phase.duration": tally(func(p point) (t Tally) {
		switch p.phase {
		case "copy":
			t.Copying = p.value
		case "wait":
			t.Waiting = p.value
		}
		return t
	}),
	"memlane.map.calls": func(t *totals, p point) { t.mapCalls += p.value },
	"memlane.cpu.time":  func(t *totals, p point) { t.cpuSeconds += p.value },
	"memlane.processes": func(t *totals, p point) { t.processes += p.value },

	"memlane.trial.calls":     arm(func(p point) Arm { return Arm{Calls: p.value} }),
	"memlane.trial.errors":    arm(func(p point) Arm { return Arm{Errors: p.value} }),
	"memlane.trial.size":      arm(func(p point) Arm { return Arm{Bytes: p.value} }),
	"memlane.trial.cpu.time":  arm(func(p point) Arm { return Arm{CPUSeconds: p.value} }),
	"memlane.trial.wall.time": arm(func(p point) Arm { return Arm{Seconds: p.value} }),
	"memlane.trial.duration": arm(func(p point) Arm {
		return Arm{Latency: map[string]Timing{p.role + " " + p.class: {Calls: p.count, Seconds: p.value}}}
	}),
}

func tally(read func(point) Tally) func(*totals, point) {
	return func(t *totals, p point) {
		kind := Kind{
			Served: p.role == "server", Class: p.class,
			Copied: p.engine != "" && p.engine != "inline" && p.engine != "in-place", Overlapped: p.mode != "" && p.mode != "sync",
		}
		if sum, known := t.kinds[kind]; known || len(t.kinds) < mostKinds {
			t.kinds[kind] = sum.plus(read(p), 1)
		}
	}
}

func arm(read func(point) Arm) func(*totals, point) {
	return func(t *totals, p point) {
		sample, known := t.trials[p.trial]
		if !known && len(t.trials) >= mostTrialsAtOnce || len(sample.Control.Latency)+len(sample.Candidate.Latency) >= mostKinds {
			return
		}
		if p.arm == "candidate" {
			sample.Candidate = sample.Candidate.plus(read(p), 1)
		} else {
			sample.Control = sample.Control.plus(read(p), 1)
		}
		if t.trials == nil {
			t.trials = map[string]Sample{}
		}
		t.trials[p.trial] = sample
	}
}

// readExport sums a sidecar's metrics by workload. instance is new each time that the sidecar starts.
func readExport(export *metricspb.MetricsData) (instance string, workloads map[Name]*totals) {
	workloads = map[Name]*totals{}
	for _, resource := range export.GetResourceMetrics() {
		for _, attribute := range resource.GetResource().GetAttributes() {
			if attribute.GetKey() == "service.instance.id" {
				instance = attribute.GetValue().GetStringValue()
			}
		}
		for _, scope := range resource.GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				readMetric(metric, workloads)
			}
		}
	}
	return instance, workloads
}

func readMetric(metric *metricspb.Metric, workloads map[Name]*totals) {
	read := readers[metric.GetName()]
	if read == nil {
		return
	}
	add := func(attributes []*commonpb.KeyValue, value, count float64) {
		p := point{readLabels(attributes), value, count}
		if p.Workload == "" || math.IsNaN(value) || value < 0 || value > math.MaxUint64 {
			return
		}
		if workloads[p.Name] == nil {
			workloads[p.Name] = &totals{kinds: map[Kind]Tally{}}
		}
		read(workloads[p.Name], p)
	}
	for _, points := range [][]*metricspb.NumberDataPoint{metric.GetSum().GetDataPoints(), metric.GetGauge().GetDataPoints()} {
		for _, p := range points {
			add(p.GetAttributes(), p.GetAsDouble()+float64(p.GetAsInt()), 0)
		}
	}
	for _, p := range metric.GetHistogram().GetDataPoints() {
		add(p.GetAttributes(), p.GetSum(), float64(p.GetCount()))
	}
}

func readLabels(attributes []*commonpb.KeyValue) (l labels) {
	for _, attribute := range attributes {
		value := attribute.GetValue().GetStringValue()
		switch attribute.GetKey() {
		case "memlane.namespace":
			l.Namespace = value
		case "memlane.workload":
			l.Workload = value
		case "memlane.role":
			l.role = value
		case "memlane.size_class":
			l.class = value
		case "memlane.engine":
			l.engine = value
		case "memlane.mode":
			l.mode = value
		case "memlane.phase":
			l.phase = value
		case "memlane.trial.id":
			l.trial = value
		case "memlane.trial.arm":
			l.arm = value
		}
	}
	return l
}
