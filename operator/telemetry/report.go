package telemetry

import (
	"slices"
	"sort"
	"strings"
	"time"
	"unique"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
)

const (
	longestLabel = 253
	mostSettings = 32
	mostReasons  = 16
	mostQueues   = 128
	// largestValue keeps every sum and rate finite, which JSON needs.
	largestValue = 1e19
)

// report is what one export says, folded to the dimensions that the dashboard shows. Its counters are cumulative.
type report struct {
	instance          string
	exported, arrived time.Time
	workloads         map[Name]*workloadReport
	gauges            Gauges
	occupancy         map[string]float32
	// series counts its workloads and flows, and truncated is whether there was no room for some.
	series    int
	truncated bool
}

type workloadReport struct {
	flows     map[unique.Handle[Flow]]*flowReport
	cpu       float64
	sizes     [len(SizeClasses)]float64
	fallbacks map[string]float64
	settings  []settingReport
}

type flowReport struct {
	// started is when the earliest of its series began to count, in nanoseconds.
	started uint64
	counts  [counters]float64
}

type settingReport struct {
	setting   unique.Handle[Setting]
	processes float32
}

// Gauges are a node's levels.
type Gauges struct{ PoolUsed, LargestFreeBlock, ActiveCalls float32 }

// labels are the attributes of a data point.
type labels struct {
	workload                           Name
	flow                               Flow
	setting                            Setting
	size, engine, phase, reason, queue string
}

func readLabels(attributes []*commonpb.KeyValue) (l labels) {
	for _, attribute := range attributes {
		value := attribute.GetValue().GetStringValue()
		if len(value) > longestLabel {
			value = strings.ToValidUTF8(value[:longestLabel], "")
		}
		switch attribute.GetKey() {
		case "memlane.namespace":
			l.workload.Namespace = value
		case "memlane.workload":
			l.workload.Name = value
		case "memlane.role":
			l.flow.Served = value == "server"
		case "memlane.service":
			l.flow.Service.Namespace, l.flow.Service.Name, _ = strings.Cut(value, "/")
		case "memlane.operation":
			l.flow.Operation = value
		case "memlane.peer.namespace":
			l.flow.Peer.Namespace = value
		case "memlane.peer.workload":
			l.flow.Peer.Name = value
		case "memlane.path":
			l.flow.Path = value
		case "memlane.size_class":
			l.size = value
		case "memlane.engine":
			l.engine = value
		case "memlane.phase":
			l.phase = value
		case "memlane.fallback.reason":
			l.reason = value
		case "memlane.dsa.queue":
			l.queue = value
		case "memlane.setting.name":
			l.setting.Key = value
		case "memlane.setting.value":
			l.setting.Value = value
		case "memlane.setting.source":
			l.setting.Source = value
		}
	}
	return l
}

// reader makes a report. What the previous one had keeps its place, so that the same series are left
// out each time and their counters stay comparable.
type reader struct {
	*report
	previous *report
	// room is how many series may be new.
	room int
}

func readReport(export *metricspb.MetricsData, previous *report, room int, arrived time.Time) *report {
	r := reader{&report{arrived: arrived, workloads: map[Name]*workloadReport{}, occupancy: map[string]float32{}}, previous, room}
	for _, resource := range export.GetResourceMetrics() {
		r.instance = resourceAttribute(resource, "service.instance.id")
		for _, scope := range resource.GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				for _, point := range metric.GetSum().GetDataPoints() {
					r.readCounter(metric.GetName(), point)
				}
				for _, point := range metric.GetGauge().GetDataPoints() {
					r.readGauge(metric.GetName(), point)
				}
				for _, point := range metric.GetHistogram().GetDataPoints() {
					r.readHistogram(metric.GetName(), point)
				}
			}
		}
	}
	return r.report
}

func resourceAttribute(resource *metricspb.ResourceMetrics, key string) string {
	for _, attribute := range resource.GetResource().GetAttributes() {
		if attribute.GetKey() == key {
			value := attribute.GetValue().GetStringValue()
			return strings.Clone(value[:min(len(value), longestLabel)])
		}
	}
	return ""
}

func (r *reader) readCounter(metric string, point *metricspb.NumberDataPoint) {
	r.exported = time.Unix(0, int64(point.GetTimeUnixNano()))
	value := valueOf(point)
	switch metric {
	case "memlane.calls":
		l := readLabels(point.GetAttributes())
		flow := r.flow(&l)
		if flow == nil {
			return
		}
		if started := point.GetStartTimeUnixNano(); flow.started == 0 || started < flow.started {
			flow.started = started
		}
		flow.counts[calls] += value
		if engine := slices.Index(Engines[:], l.engine); engine >= 0 {
			flow.counts[firstEngine+engine] += value
		}
		if size := slices.Index(SizeClasses[:], l.size); size >= 0 {
			r.workloads[l.workload].sizes[size] += value
		}
	case "memlane.call.errors":
		r.count(point, failures)
	case "memlane.call.sent", "memlane.call.received":
		r.count(point, payloadBytes)
	case "memlane.cpu.time":
		if workload := r.workload(readLabels(point.GetAttributes()).workload); workload != nil {
			workload.cpu += value
		}
	case "memlane.copy.fallbacks":
		l := readLabels(point.GetAttributes())
		if workload := r.workload(l.workload); workload != nil {
			if workload.fallbacks == nil {
				workload.fallbacks = map[string]float64{}
			}
			if _, known := workload.fallbacks[l.reason]; known || len(workload.fallbacks) < mostReasons {
				workload.fallbacks[strings.Clone(l.reason)] += value
			}
		}
	}
}

func (r *reader) count(point *metricspb.NumberDataPoint, counter int) {
	l := readLabels(point.GetAttributes())
	if flow := r.flow(&l); flow != nil {
		flow.counts[counter] += valueOf(point)
	}
}

func (r *reader) readGauge(metric string, point *metricspb.NumberDataPoint) {
	value := float32(valueOf(point))
	switch metric {
	case "memlane.pool.usage":
		r.gauges.PoolUsed += value
	case "memlane.pool.largest_free_block":
		r.gauges.LargestFreeBlock = value
	case "memlane.calls.active":
		if !readLabels(point.GetAttributes()).flow.Served {
			r.gauges.ActiveCalls += value
		}
	case "memlane.dsa.queue.occupancy":
		if len(r.occupancy) < mostQueues {
			r.occupancy[strings.Clone(readLabels(point.GetAttributes()).queue)] = value
		}
	case "memlane.setting":
		l := readLabels(point.GetAttributes())
		if workload := r.workload(l.workload); workload != nil && value > 0 && len(workload.settings) < mostSettings {
			workload.settings = append(workload.settings, settingReport{unique.Make(l.setting), value})
		}
	}
}

func (r *reader) readHistogram(metric string, point *metricspb.HistogramDataPoint) {
	isPhase := metric == "memlane.call.phase.duration"
	if !isPhase && metric != "memlane.call.duration" {
		return
	}
	l := readLabels(point.GetAttributes())
	switch flow := r.flow(&l); {
	case flow == nil:
	case isPhase:
		if phase := slices.Index(Phases[:], l.phase); phase >= 0 {
			flow.counts[firstPhase+phase] += sane(point.GetSum())
		}
	default:
		flow.counts[timedCalls] += float64(point.GetCount())
		bounds := point.GetExplicitBounds()
		for i, count := range point.GetBucketCounts() {
			// Another release may have other bounds, and this one's may differ by a rounding.
			bucket := len(Bounds)
			if count > 0 && i < len(bounds) {
				bucket = sort.SearchFloat64s(Bounds[:], bounds[i]*0.999)
			}
			flow.counts[firstBucket+bucket] += float64(count)
		}
	}
}

// workload is nil for one that has no name or no room.
func (r *reader) workload(name Name) *workloadReport {
	if workload := r.workloads[name]; workload != nil || name.Namespace == "" || name.Name == "" {
		return workload
	}
	if !r.admit(r.previous.workloads[name] != nil) {
		return nil
	}
	workload := &workloadReport{flows: map[unique.Handle[Flow]]*flowReport{}}
	r.workloads[unique.Make(name).Value()] = workload
	return workload
}

// flow is its workload's catch-all for one that has no room, so that totals stay exact.
func (r *reader) flow(l *labels) *flowReport {
	workload := r.workload(l.workload)
	if workload == nil {
		return nil
	}
	key := unique.Make(l.flow)
	if workload.flows[key] == nil && !r.admit(r.previous.flow(l.workload, key) != nil) {
		key = unique.Make(Flow{Served: l.flow.Served})
	}
	if workload.flows[key] == nil {
		workload.flows[key] = new(flowReport)
	}
	return workload.flows[key]
}

func (r *reader) admit(known bool) bool {
	if !known && r.room <= 0 {
		r.truncated = true
		return false
	}
	if r.series++; !known {
		r.room--
	}
	return true
}

func (r *report) flow(workload Name, flow unique.Handle[Flow]) *flowReport {
	if w := r.workloads[workload]; w != nil {
		return w.flows[flow]
	}
	return nil
}

func valueOf(point *metricspb.NumberDataPoint) float64 {
	return sane(point.GetAsDouble() + float64(point.GetAsInt()))
}

// sane is 0 for what cannot be a count or a time, NaN included.
func sane(value float64) float64 {
	if value > 0 && value < largestValue {
		return value
	}
	return 0
}
