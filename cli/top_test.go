package cli

import (
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/dashboard/local"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/telemetry/simulated"
)

func TestTopsRatesAreNotThrownOffByAMissedSample(t *testing.T) {
	isolate(t)
	steady := simulated.Sidecar{Started: time.Now().Add(-time.Hour), Workloads: []simulated.Workload{{
		Name: telemetry.Name{Namespace: "vision", Name: "camera"}, Calls: []simulated.Calls{{PerSecond: 1000}},
	}}}
	var failing atomic.Bool
	routes := http.NewServeMux()
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) })
	routes.HandleFunc("/v1/metrics", func(w http.ResponseWriter, _ *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		_, _ = w.Write(must(proto.Marshal(steady.Export(time.Now()))))
	})
	sidecar, server := new(target), &http.Server{Handler: routes}
	listener := must(net.Listen("unix", sidecar.adminPath()))
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	source := &sampler{sidecar: sidecar, node: local.NewNode(sidecar.client(), must(local.LoadPolicyFile("")))}
	failing.Store(true)
	if _, err := api.Call[api.WorkloadList](t.Context(), source, api.ListWorkloads, api.Request{}); err == nil {
		t.Fatal("a failed sample gave no error")
	}
	failing.Store(false)
	workloads := must(api.Call[api.WorkloadList](t.Context(), source, api.ListWorkloads, api.Request{}))
	if rate := workloads.Items[0].CallsPerSecond; rate > 1100 {
		t.Errorf("1000 calls a second show as %.0f", rate)
	}
}
