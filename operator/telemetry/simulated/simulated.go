// Package simulated makes up the exports of a sidecar with steady traffic, for tests and benchmarks.
package simulated

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"memlane.io/memlane/operator/telemetry"
)

// Sidecar is one that has had the same traffic since it started.
type Sidecar struct {
	// Node, if given, is the name that it claims.
	Node      string
	Started   time.Time
	Workloads []Workload
}

// Workload is one on the sidecar's node.
type Workload struct {
	Name     telemetry.Name
	Cores    float64
	Settings []telemetry.Setting
	Calls    []Calls
}

// Calls are all alike. Each of their phases takes a third of their time.
type Calls struct {
	telemetry.Flow
	PerSecond, ErrorsPerSecond float64
	// Bytes is the size of what this side sends. It receives nothing.
	Bytes   int64
	Latency time.Duration
	// Engine is how that gets into shared memory; cpu if it is empty.
	Engine string
}

type attributes = []*commonpb.KeyValue

func with(base attributes, pairs ...string) attributes {
	all := slices.Clone(base)
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, &commonpb.KeyValue{Key: pair[0], Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: pair[1]}}})
	}
	return all
}

// export gathers points by their metric.
type export struct {
	start, now uint64
	// age is in seconds.
	age     float64
	metrics map[string]*metricspb.Metric
}

// Export is what the sidecar exports at a time. It has each metric that a real one has for each series of calls.
func (s Sidecar) Export(now time.Time) *metricspb.MetricsData {
	e := export{uint64(s.Started.UnixNano()), uint64(now.UnixNano()), now.Sub(s.Started).Seconds(), map[string]*metricspb.Metric{}}
	e.gauge("memlane.pool.usage", with(nil, "memlane.pool.state", "live"), 1<<30)
	e.gauge("memlane.pool.largest_free_block", nil, 1<<29)
	for _, workload := range s.Workloads {
		own := with(nil, "memlane.namespace", workload.Name.Namespace, "memlane.workload", workload.Name.Name)
		e.time("memlane.cpu.time", own, workload.Cores)
		e.gauge("memlane.processes", own, 1)
		for _, setting := range workload.Settings {
			e.gauge("memlane.setting", with(own, "memlane.setting.name", setting.Key, "memlane.setting.value", setting.Value, "memlane.setting.source", setting.Source), 1)
		}
		for _, calls := range workload.Calls {
			e.calls(own, calls)
		}
	}
	scope := &metricspb.ScopeMetrics{Scope: &commonpb.InstrumentationScope{Name: "memlane"}}
	for _, name := range slices.Sorted(maps.Keys(e.metrics)) {
		scope.Metrics = append(scope.Metrics, e.metrics[name])
	}
	resource := &resourcepb.Resource{Attributes: with(nil, "service.name", "memlane-sidecar", "service.instance.id", s.Started.String(), "k8s.node.name", s.Node)}
	return &metricspb.MetricsData{ResourceMetrics: []*metricspb.ResourceMetrics{{Resource: resource, ScopeMetrics: []*metricspb.ScopeMetrics{scope}}}}
}

func (e export) calls(workload attributes, c Calls) {
	role, phases := "client", []string{"queue", "copy", "wait"}
	if c.Served {
		role, phases = "server", []string{"queue", "handler", "copy"}
	}
	class := 0
	for class+1 < len(telemetry.SizeClasses) && c.Bytes > 1024<<(2*class) {
		class++
	}
	flow := with(workload, "memlane.role", role, "memlane.service", c.Service.Namespace+"/"+c.Service.Name, "memlane.operation", c.Operation,
		"memlane.peer.namespace", c.Peer.Namespace, "memlane.peer.workload", c.Peer.Name, "memlane.path", c.Path)
	series := with(flow, "memlane.size_class", telemetry.SizeClasses[class], "memlane.engine", cmp.Or(c.Engine, "cpu"), "memlane.mode", "sync")
	latency := c.Latency.Seconds()

	e.count("memlane.calls", series, c.PerSecond)
	e.count("memlane.call.sent", series, c.PerSecond*float64(c.Bytes))
	e.count("memlane.call.received", series, 0)
	e.count("memlane.copy.injected", series, c.PerSecond)
	if c.ErrorsPerSecond > 0 {
		e.count("memlane.call.errors", with(flow, "error.type", "HandlerError"), c.ErrorsPerSecond)
	}
	for _, name := range []string{"memlane.copy.measured", "memlane.copy.predicted", "memlane.copy.prediction_error"} {
		e.time(name, series, c.PerSecond*latency/3)
	}
	e.histogram("memlane.call.concurrency", series, c.PerSecond, 1, nil)
	e.histogram("memlane.call.duration", series, c.PerSecond, latency, telemetry.Bounds[:])
	for _, phase := range phases {
		e.histogram("memlane.call.phase.duration", with(series, "memlane.phase", phase), c.PerSecond, latency/3, telemetry.Bounds[:])
	}
}

const cumulative = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE

func (e export) count(name string, labels attributes, perSecond float64) {
	e.sum(name, &metricspb.NumberDataPoint{Attributes: labels, Value: &metricspb.NumberDataPoint_AsInt{AsInt: int64(perSecond * e.age)}})
}

func (e export) time(name string, labels attributes, perSecond float64) {
	e.sum(name, &metricspb.NumberDataPoint{Attributes: labels, Value: &metricspb.NumberDataPoint_AsDouble{AsDouble: perSecond * e.age}})
}

func (e export) sum(name string, point *metricspb.NumberDataPoint) {
	if e.metrics[name] == nil {
		e.metrics[name] = &metricspb.Metric{Name: name, Data: &metricspb.Metric_Sum{Sum: &metricspb.Sum{AggregationTemporality: cumulative, IsMonotonic: true}}}
	}
	point.StartTimeUnixNano, point.TimeUnixNano = e.start, e.now
	sum := e.metrics[name].GetSum()
	sum.DataPoints = append(sum.DataPoints, point)
}

func (e export) gauge(name string, labels attributes, value int64) {
	if e.metrics[name] == nil {
		e.metrics[name] = &metricspb.Metric{Name: name, Data: &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{}}}
	}
	gauge := e.metrics[name].GetGauge()
	gauge.DataPoints = append(gauge.DataPoints, &metricspb.NumberDataPoint{Attributes: labels, TimeUnixNano: e.now, Value: &metricspb.NumberDataPoint_AsInt{AsInt: value}})
}

func (e export) histogram(name string, labels attributes, perSecond, value float64, bounds []float64) {
	if e.metrics[name] == nil {
		e.metrics[name] = &metricspb.Metric{Name: name, Data: &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{AggregationTemporality: cumulative}}}
	}
	count, buckets := uint64(perSecond*e.age), make([]uint64, len(bounds)+1)
	buckets[sort.SearchFloat64s(bounds, value)] = count
	sum, histogram := value*float64(count), e.metrics[name].GetHistogram()
	histogram.DataPoints = append(histogram.DataPoints, &metricspb.HistogramDataPoint{
		Attributes: labels, StartTimeUnixNano: e.start, TimeUnixNano: e.now, Count: count, Sum: &sum, BucketCounts: buckets, ExplicitBounds: bounds,
	})
}
