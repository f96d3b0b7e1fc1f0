package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/telemetry/simulated"
)

var (
	camera   = telemetry.Name{Namespace: "vision", Name: "camera"}
	detector = telemetry.Name{Namespace: "vision", Name: "detector"}
	ledger   = telemetry.Name{Namespace: "secret", Name: "ledger"}
	auditor  = telemetry.Name{Namespace: "secret", Name: "auditor"}

	advice = &v1alpha1.Tuning{State: v1alpha1.TuningRecommending, Recommendation: &v1alpha1.Recommendation{
		Settings: v1alpha1.Settings{"copyThreads": "2", "polling.strategy": "block"},
		Changes:  []v1alpha1.Change{{Key: "copyThreads", From: "auto", To: "2"}},
		Evidence: v1alpha1.Evidence{Source: v1alpha1.SourceModel, Unit: "ns/call", Baseline: 1234567, Candidate: 900000, GainPercent: 27},
	}}
)

// rig is a cluster of two namespaces. A viewer's token lists the namespaces that they may see, or is "*".
type rig struct {
	t       *testing.T
	handler http.Handler
	stored  dashboard.Document
	runs    []v1alpha1.BenchmarkRun
}

func newRig(t *testing.T) *rig {
	workloads := map[telemetry.Name]*simulated.Workload{}
	for _, name := range []telemetry.Name{camera, detector, ledger, auditor} {
		workloads[name] = &simulated.Workload{Name: name, Settings: []telemetry.Setting{{Key: "offloadThreshold", Value: "262144", Source: "policy"}}}
	}
	for _, edge := range []struct {
		from, to  telemetry.Name
		path      string
		perSecond float64
	}{{camera, detector, "shared", 100}, {auditor, detector, "isolated", 20}, {auditor, ledger, "remote", 4}} {
		calls := simulated.Calls{Flow: telemetry.Flow{Service: edge.to, Peer: edge.to, Operation: "<b>", Path: edge.path}, PerSecond: edge.perSecond, Bytes: 2 << 20, Latency: time.Millisecond}
		if edge.path == "remote" {
			calls.Peer.Name = "named after the service"
		}
		workloads[edge.from].Calls = append(workloads[edge.from].Calls, calls)
		calls.Served, calls.Peer, calls.Engine = true, edge.from, "inline"
		workloads[edge.to].Calls = append(workloads[edge.to].Calls, calls)
	}
	now := time.Now().Truncate(time.Minute)
	sidecar, store := simulated.Sidecar{Started: now.Add(-time.Hour)}, telemetry.NewStore(telemetry.DefaultLimits)
	for _, workload := range workloads {
		sidecar.Workloads = append(sidecar.Workloads, *workload)
	}
	for step := range 3 {
		at := now.Add(time.Duration(step) * telemetry.Step)
		store.Add("node1", sidecar.Export(at), at)
		store.Advance(at)
	}
	r := &rig{t: t, stored: dashboard.Document{
		Spec: api.PolicySpec{"polling": map[string]any{"strategy": "auto", "spinBudget": "5us"}}, Workloads: []dashboard.Governed{{Name: "camera", Pods: 1, Tuning: advice}},
	}}
	server := dashboard.Server{Mode: "cluster", Store: store, Catalog: r, Benchmarks: r, Authenticate: func(request *http.Request) (dashboard.Viewer, error) {
		if token := request.Header.Get("Authorization"); token != "" {
			return viewer{r, strings.Split(token, ",")}, nil
		}
		return nil, dashboard.Problemf(api.Unauthorized, "sign in")
	}}
	r.handler = server.Handler()
	r.addRun(camera, results)
	r.addRun(ledger, results)
	return r
}

func (r *rig) Policies(_ context.Context, namespace string) ([]dashboard.Policy, error) {
	return slices.DeleteFunc([]dashboard.Policy{
		{Ref: api.Ref(camera), Spec: r.stored.Spec, Workloads: r.stored.Workloads},
		{Ref: api.Ref(ledger), Workloads: []dashboard.Governed{{Name: "ledger", Pods: 1, Tuning: advice}}},
	}, func(p dashboard.Policy) bool { return namespace != "" && p.Namespace != namespace }), nil
}

func (r *rig) Nodes(context.Context) ([]v1alpha1.OffloadNode, error) {
	return []v1alpha1.OffloadNode{{ObjectMeta: metav1.ObjectMeta{Name: "node1"}}, {ObjectMeta: metav1.ObjectMeta{Name: "node2"}}}, nil
}

func (r *rig) Get(context.Context, api.Ref) (dashboard.Document, error) { return r.stored, nil }

func (r *rig) Update(_ context.Context, _ api.Ref, dryRun bool, edit func(dashboard.Document) (api.PolicySpec, error)) (dashboard.Document, error) {
	edited := r.stored
	var err error
	if edited.Spec, err = edit(r.stored); err == nil && !dryRun {
		r.stored = edited
	}
	return edited, err
}

type viewer struct {
	rig  *rig
	sees []string
}

func (v viewer) Name() string                      { return "someone" }
func (v viewer) Editor() (dashboard.Editor, error) { return v.rig, nil }

func (v viewer) Where(_ context.Context, right dashboard.Right, namespaces ...string) (map[string]bool, error) {
	allowed := map[string]bool{}
	for _, namespace := range namespaces {
		if v.sees[0] == "*" || right == dashboard.SeePolicies && slices.Contains(v.sees, namespace) ||
			right == dashboard.SeeBenchmarks && slices.Contains(v.sees, "runs:"+namespace) {
			allowed[namespace] = true
		}
	}
	return allowed, nil
}

func (r *rig) ask(token, method, path, body string) (int, string) {
	request := httptest.NewRequest(method, api.Root+path, strings.NewReader(body))
	request.Header.Set("Authorization", token)
	request.Header.Set("Content-Type", "application/json")
	answer := httptest.NewRecorder()
	r.handler.ServeHTTP(answer, request)
	return answer.Code, answer.Body.String()
}

func get[T any](r *rig, token, path string) (answer T) {
	r.t.Helper()
	status, body := r.ask(token, http.MethodGet, path, "")
	if err := json.Unmarshal([]byte(body), &answer); err != nil || status != http.StatusOK {
		r.t.Fatalf("%s: %d %s", path, status, body)
	}
	return answer
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s:\n got %s\nwant %s", what, text, want)
	}
}
