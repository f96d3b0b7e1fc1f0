package tuner

import (
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"testing"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// The workload of testdata/record.py sends 150,528 bytes, one call at a time, to a handler that takes 2 ms.
var inference = Name{"default", "inference"}

// replay observes the first exports of the recording, and returns the time of the last.
func replay(t *testing.T, exports int) (*Observer, time.Time) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := os.Open("testdata/inference.otlp.gz")
	check(err)
	defer file.Close()
	recording, err := gzip.NewReader(file)
	check(err)
	o := &Observer{}
	for second := range exports {
		var size uint32
		check(binary.Read(recording, binary.BigEndian, &size))
		body, export := make([]byte, size), &metricspb.MetricsData{}
		_, err := io.ReadFull(recording, body)
		check(errors.Join(err, proto.Unmarshal(body, export)))
		o.observe(at(float64(second)), "node1", export)
	}
	return o, at(float64(exports))
}

func TestASidecarsOwnMetricsGiveItsTrafficAndARecommendation(t *testing.T) {
	o, now := replay(t, 8)
	profile, _ := o.Profile(inference, now)
	state, _ := Step(nil, Input{
		Now: now, Machine: fourCores, Profile: profile, Spec: &v1alpha1.OffloadPolicySpec{Autotune: v1alpha1.Autotune{Objective: v1alpha1.ObjectiveCPU}},
	})
	if traffic := state.Traffic; math.Abs(float64(traffic.MeanBytes)/150_528-1) > 0.01 || traffic.MeanLatencyNanoseconds < 2e6 || profile.concurrency() > 1.1 {
		t.Errorf("read as %s", DescribeTraffic(traffic))
	}
	if want := "recommends polling.strategy=block"; state.Message != want {
		t.Errorf("%q, want %q", state.Message, want)
	}
}

func TestRecordedTrialsAreDecidedAsTheyDeserve(t *testing.T) {
	o, _ := replay(t, 8+3*16)
	for id, want := range map[string]v1alpha1.Outcome{"block": v1alpha1.OutcomeKept, "spin": v1alpha1.OutcomeRolledBack, "same": v1alpha1.OutcomeNoGain} {
		samples := o.Samples(inference, &v1alpha1.Tuning{Trial: &v1alpha1.Trial{ID: id}})
		got, why := undecided, ""
		for n := 1; n <= len(samples) && got == undecided; n++ {
			got, why = compare(samples[:n], v1alpha1.ObjectiveCPU, 100*time.Millisecond).verdict(n == len(samples))
		}
		if got != want {
			t.Errorf("%s: %q (%s), want %s", id, got, why, want)
		}
	}
}
