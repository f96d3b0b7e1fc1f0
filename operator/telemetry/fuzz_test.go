package telemetry_test

import (
	"encoding/json"
	"testing"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"memlane.io/memlane/operator/telemetry"
)

// smallExports has one metric each, with few points, since the fuzzer gets further with short inputs.
func smallExports(f *testing.F, step int) (bodies [][]byte) {
	f.Helper()
	export := pair(100, time.Millisecond).Export(at(step))
	scope := export.GetResourceMetrics()[0].GetScopeMetrics()[0]
	for _, metric := range scope.GetMetrics() {
		if histogram := metric.GetHistogram(); histogram != nil {
			histogram.DataPoints = histogram.GetDataPoints()[:1]
		}
		scope.Metrics = []*metricspb.Metric{metric}
		body, err := proto.Marshal(export)
		if err != nil {
			f.Fatal(err)
		}
		bodies = append(bodies, body)
	}
	return bodies
}

// exportOfKinds has one metric, with an empty point under each of some of its fields.
func exportOfKinds(fields ...protowire.Number) []byte {
	nest := func(field protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), value)
	}
	var metric []byte
	for _, field := range fields {
		metric = append(metric, nest(field, nest(1, nil))...)
	}
	return nest(1, nest(2, nest(2, metric)))
}

// FuzzExport shows that Decode agrees with the generated code, and that any two exports in a row give
// a view within the store's limits, whose figures JSON can hold.
func FuzzExport(f *testing.F) {
	later := smallExports(f, 1)
	for i, body := range smallExports(f, 0) {
		f.Add(body, later[i])
	}
	const gauge, sum, histogram, summary = 5, 7, 9, 11
	f.Add(exportOfKinds(gauge, gauge), exportOfKinds(sum, sum))
	f.Add(exportOfKinds(histogram, histogram), exportOfKinds(summary, sum))
	f.Add(exportOfKinds(sum, summary), exportOfKinds(sum, summary, sum))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		limits := telemetry.Limits{Series: 3, SeriesPerNode: 3, SeriesAlwaysPerNode: 1, Histories: 4}
		store := telemetry.NewStore(limits)
		for step, body := range [][]byte{first, second} {
			var want metricspb.MetricsData
			generated := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, &want)
			got, err := telemetry.Decode(body)
			if (err == nil) != (generated == nil) {
				t.Fatalf("Decode says %v, and the generated code %v", err, generated)
			} else if err != nil {
				return
			}
			if !proto.Equal(got, &want) {
				t.Fatalf("Decode gives\n%v\nand the generated code\n%v", got, &want)
			}
			store.Add("node", got, at(step))
			store.Advance(at(step))
		}

		node := store.View().Nodes["node"]
		if len(node.Workloads) > limits.SeriesPerNode {
			t.Errorf("the node has %d workloads", len(node.Workloads))
		}
		figures := []any{node.Load.Summary(), node.Gauges, node.Occupancy, store.TotalSeries(telemetry.FiveMinutes)}
		for name, workload := range store.View().Workloads {
			summary := workload.Load.Summary()
			if min(summary.Made, summary.Errors, summary.Bytes, summary.CPU, summary.P50) < 0 || summary.P50 > summary.P99 {
				t.Errorf("%v has %+v", name, summary)
			}
			figures = append(figures, summary, workload.Fallbacks, store.WorkloadPast(name, telemetry.FiveMinutes))
		}
		if _, err := json.Marshal(figures); err != nil {
			t.Error(err)
		}
	})
}
