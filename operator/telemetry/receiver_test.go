package telemetry_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"memlane.io/memlane/operator/telemetry"
)

func encoded(t testing.TB, claimedNode string) []byte {
	t.Helper()
	sidecar := pair(100, time.Millisecond)
	sidecar.Node = claimedNode
	body, err := proto.Marshal(sidecar.Export(epoch))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

// direct has no connection, whose deadline can pass while a busy machine inflates the largest export.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	d.ServeHTTP(answer, request)
	return answer.Result(), nil
}

func TestAnExportIsFiledUnderItsTokensNodeOrRefusedWithTheReason(t *testing.T) {
	store := telemetry.NewStore(telemetry.DefaultLimits)
	heard := make(chan string, 16)
	store.OnExport(func(node string, _ *metricspb.MetricsData) { heard <- node })
	receiver := direct{telemetry.NewReceiver(store, func(_ context.Context, token string) (string, error) {
		return "node1", map[string]error{"forged": telemetry.ErrBadToken, "app": telemetry.ErrNotANode, "outage": errors.New("no API server")}[token]
	})}
	send := func(token string, compressed []byte) error {
		_, err := telemetry.Send(t.Context(), receiver, "operator", token, compressed)
		return err
	}
	good := telemetry.Compress(encoded(t, ""))
	for _, c := range []struct {
		token, want string
		body        []byte
	}{
		{"forged", "401 Unauthorized: send a node agent's token", good},
		{"app", "403 Forbidden: only memlane's node agents", good},
		{"outage", "503 Service Unavailable: no API server", good},
		{"agent", `may not report for "node2"`, telemetry.Compress(encoded(t, "node2"))},
		{"agent", "400 Bad Request: cannot read the export", good[:len(good)/2]},
		{"agent", "400 Bad Request: this is not an OTLP export", telemetry.Compress([]byte("\x0a\x7fshort"))},
		{"agent", "413 Request Entity Too Large", telemetry.Compress(make([]byte, 65<<20))},
	} {
		if err := send(c.token, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if len(heard) > 0 {
		t.Fatal("a refused export reached the store")
	}
	if err := send("agent", good); err != nil || <-heard != "node1" {
		t.Fatal(err)
	}
	if store.Advance(time.Now()); store.View().Workloads[camera].Nodes[0] != "node1" {
		t.Errorf("view: %+v", store.View())
	}
}

func TestALargeClusterIsToldToReportLessOftenAndGoesStaleLater(t *testing.T) {
	store := telemetry.NewStore(telemetry.DefaultLimits)
	server := httptest.NewTLSServer(telemetry.NewReceiver(store, func(context.Context, string) (string, error) { return "0", nil }))
	defer server.Close()
	for _, c := range []struct {
		nodes int
		want  time.Duration
	}{{1, 5 * time.Second}, {250, 5 * time.Second}, {251, 10 * time.Second}, {2000, 15 * time.Second}} {
		now := time.Now()
		for node := range c.nodes {
			store.Add(strconv.Itoa(node), nil, now)
		}
		interval, err := telemetry.Send(t.Context(), server.Client().Transport, server.Listener.Addr().String(), "agent", telemetry.Compress(nil))
		store.Advance(now.Add(3 * c.want))
		if reporting := store.View().Nodes["0"].Reporting; interval != c.want || !reporting {
			t.Errorf("%d nodes: %v, %v; reporting after two lost exports: %v", c.nodes, interval, err, reporting)
		}
	}
}

func TestAnExportOfCountlessEmptyMessagesIsRefused(t *testing.T) {
	within := func(field protowire.Number, b []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), b)
	}
	// The numbers of the fields that lead to them, innermost first.
	for place, path := range map[string][]protowire.Number{
		"resources":                 {},
		"a resource's attributes":   {1, 1},
		"a summary's points":        {11, 2, 2, 1},
		"the items of an attribute": {5, 2, 7, 1, 5, 2, 2, 1},
	} {
		body := bytes.Repeat(within(1, nil), 3<<20)
		for _, field := range path {
			body = within(field, body)
		}
		if _, err := telemetry.Decode(body); err == nil || !strings.Contains(err.Error(), "too many") {
			t.Errorf("%s: %v", place, err)
		}
	}
}

func TestDecodeAgreesWithTheGeneratedCode(t *testing.T) {
	body := encoded(t, "node1")
	var want metricspb.MetricsData
	got, err := telemetry.Decode(body)
	if err := errors.Join(err, proto.Unmarshal(body, &want)); err != nil || !proto.Equal(got, &want) {
		t.Fatalf("%v: got %v", err, got)
	}
	// A damaged export is refused by both or by neither, and harms no store.
	store := telemetry.NewStore(telemetry.DefaultLimits)
	for i := 0; i < len(body); i += 53 {
		damaged := bytes.Clone(body)
		damaged[i] ^= 1 << (i % 8)
		got, err := telemetry.Decode(damaged)
		if generated := proto.Unmarshal(damaged, &want); (err == nil) != (generated == nil) {
			t.Fatalf("byte %d: %v, and the generated code: %v", i, err, generated)
		}
		store.Add("node1", got, at(i))
		store.Advance(at(i))
	}
}
