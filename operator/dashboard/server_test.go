package dashboard_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

func describe(edges []api.Edge) (lines []string) {
	for _, e := range edges {
		lines = append(lines, fmt.Sprintf("%s>%s %s %s %.0f", e.From.Name, e.Servers[0].Name, e.Path, e.Engine, e.CallsPerSecond))
	}
	return lines
}

func pathOf(route api.Route, subject api.Ref) string {
	if route.ID == api.GetNode.ID {
		subject.Name = "node1"
	}
	return strings.NewReplacer("{namespace}", subject.Namespace, "{name}", subject.Name).Replace(route.Path)
}

func TestTheMapHasEachCallOnceBusiestFirst(t *testing.T) {
	r := newRig(t)
	all := get[api.Overview](r, "*", "/overview")
	expect(t, "edges", describe(all.Edges), "[camera>detector shared cpu 100 auditor>detector isolated cpu 20 auditor>ledger remote cpu 4]")
	expect(t, "figures", []any{all.Totals.CallsPerSecond, all.Series[1].CallsPerSecond, all.Workloads, all.Recommendations, *all.Nodes}, "[124 124 4 2 {2 1}]")

	few := get[api.Overview](r, "*", "/overview?limit=1&q=AUDIT")
	expect(t, "a capped search", []any{describe(few.Edges), few.TotalEdges}, "[[auditor>detector isolated cpu 20] 2]")
	expect(t, "one namespace", describe(get[api.Overview](r, "*", "/overview?namespace=vision").Edges), "[camera>detector shared cpu 100 auditor>detector isolated cpu 20]")
	expect(t, "two of many", get[api.Overview](r, "vision,secret", "/overview?window=1h").Series[0].CallsPerSecond, "124")
}

func TestAViewerOfOneNamespaceLearnsNothingOfAnother(t *testing.T) {
	r := newRig(t)
	overview := get[api.Overview](r, "vision", "/overview")
	expect(t, "edges", describe(overview.Edges), "[camera>detector shared cpu 100 >detector isolated  20]")
	expect(t, "totals", []any{overview.Totals.CallsPerSecond, overview.Series[1].CallsPerSecond}, "[100 100]")
	expect(t, "a search for the hidden caller", get[api.Overview](r, "vision", "/overview?q=auditor").TotalEdges, "0")
	for _, route := range api.Routes {
		if _, body := r.ask("vision", route.Method, pathOf(route, api.Ref(detector)), ""); strings.Contains(body, "secret") || strings.Contains(body, "node1") {
			t.Errorf("%s: %s", route.ID, body)
		}
	}
	for _, path := range []string{"/workloads/secret/ledger", "/workloads/secret/absent", "/overview?namespace=secret", "/policies?namespace=secret", "/nodes", "/nodes/node1"} {
		status, _ := r.ask("vision", http.MethodGet, path, "")
		expect(t, path, status, "403")
	}
}

func TestEveryRouteRefusesAStrangerAndGivesNoNullToAViewer(t *testing.T) {
	r := newRig(t)
	for _, route := range api.Routes {
		status, _ := r.ask("", route.Method, pathOf(route, api.Ref(camera)), "{}")
		expect(t, route.ID, status, "401")
		if route.Method != http.MethodGet {
			continue
		}
		if status, body := r.ask("*", route.Method, pathOf(route, api.Ref(camera)), ""); status != http.StatusOK || strings.Contains(body, "null") {
			t.Errorf("%s: %d %s", route.ID, status, body)
		}
		if _, body := r.ask("nowhere", route.Method, pathOf(route, api.Ref(camera)), ""); strings.Contains(body, "null") {
			t.Errorf("%s, empty: %s", route.ID, body)
		}
	}
}

func TestAWorkloadHasItsSizesSettingsAndAdvice(t *testing.T) {
	r := newRig(t)
	w := get[api.Workload](r, "vision", "/workloads/vision/camera")
	class := w.Sizes[6]
	expect(t, "sizes", []any{class.AboveBytes >> 20, *class.UpToBytes >> 20, class.Count, *w.ThresholdBytes}, "[1 4 1000 262144]")
	expect(t, "settings", w.Settings, "[{offloadThreshold 256Ki policy}]")
	expect(t, "operation", []any{w.Operations[0].Name, w.Operations[0].Role, w.Engines}, "[<b> client [{cpu 100}]]")
	advice := w.Tuning.Recommendation
	expect(t, "advice", []any{*advice.Evidence.Gain, advice.Evidence.Facts[0].Value, advice.CanApply}, "[0.27 1.23ms a call false]")
	expect(t, "callers", describe(get[api.Workload](r, "*", "/workloads/vision/detector").Callers), "[camera>detector shared cpu 100 auditor>detector isolated cpu 20]")
	expect(t, "a policy's summary", get[api.PolicyList](r, "vision", "/policies").Items[0].Settings, "[polling.spinBudget=5us]")
}

func TestListsArePagedAndBadParametersAreNamed(t *testing.T) {
	r := newRig(t)
	page := get[api.WorkloadList](r, "*", "/workloads?limit=2&offset=1")
	expect(t, "a page", []any{page.Items[0].Name, page.Items[1].Name, page.Total}, "[camera auditor 4]")
	expect(t, "past the end", len(get[api.WorkloadList](r, "*", "/workloads?offset=9223372036854775807").Items), "0")
	for query, want := range map[string]string{"limit=0": "1 to 1000", "offset=-1": "from 0", "sort=size": "one of calls", "page=2": "no parameter"} {
		if status, body := r.ask("*", http.MethodGet, "/workloads?"+query, ""); status != http.StatusBadRequest || !strings.Contains(body, want) {
			t.Errorf("%s: %d %s", query, status, body)
		}
	}
}

func TestASaveNeedsTheCurrentVersionAndADryRunStoresNothing(t *testing.T) {
	r := newRig(t)
	const path = "/policies/vision/camera"
	version := get[api.Policy](r, "*", path).Version
	update := fmt.Sprintf(`{"version": %q, "spec": {"engine": "cpu"}}`, version)
	for _, step := range []struct {
		query, body string
		status      int
	}{
		{"?dryRun=true", update, 200}, {"?dryrun=true", update, 400}, {"?dryRun", update, 400},
		{"", fmt.Sprintf(`{"version": %q}`, version), 400}, {"", update, 200}, {"", update, 409},
	} {
		if status, body := r.ask("*", http.MethodPut, path+step.query, step.body); status != step.status {
			t.Fatalf("%+v: %d %s", step, status, body)
		}
	}
	expect(t, "the spec", r.stored.Spec, "map[engine:cpu]")
}

func TestApplyingAdviceKeepsWhatAPersonSet(t *testing.T) {
	r := newRig(t)
	id := get[api.RecommendationList](r, "vision", "/recommendations").Items[0].ID
	apply := func(id string) int {
		status, _ := r.ask("*", http.MethodPost, "/policies/vision/camera/apply", fmt.Sprintf(`{"workload": "camera", "id": %q}`, id))
		return status
	}
	expect(t, "older advice", apply("other"), "409")
	r.stored.Spec["copyThreads"] = 8
	expect(t, "a field set since", apply(id), "409")
	delete(r.stored.Spec, "copyThreads")
	expect(t, "current advice", apply(id), "200")
	expect(t, "the spec", r.stored.Spec, "map[copyThreads:2 polling:map[spinBudget:5us strategy:block]]")
}

func TestLoopbackKeepsOutOtherUsersAndOtherPages(t *testing.T) {
	port, err := dashboard.ListenOnLoopback(0)
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	_, secret, _ := strings.Cut(port.URL(), "#token=")
	says := func(text string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
	}
	guard, own := port.Guard(says("data"), says("page")), port.Addr().String()
	for _, c := range []struct{ host, path, origin, token, want string }{
		{own, "/api/v1/session", "", secret, "data"},
		{"localhost:9000", "/api/v1/session", "http://localhost:9000", secret, "data"},
		{own, "/", "", "", "page"},
		{own, "/api/v1/session", "", "", "Unauthorized"},
		{own, "/api/v1/session", "", secret[1:], "Unauthorized"},
		{own, "/api/v1/session", "http://127.0.0.1:1", secret, "Forbidden"},
		{own, "/api/v1/session", "null", secret, "Forbidden"},
		{"localhost.example.com", "/api/v1/session", "", secret, "Forbidden"},
		{"example.com", "/", "", "", "Forbidden"},
	} {
		request, answer := httptest.NewRequest(http.MethodGet, "http://"+c.host+c.path, nil), httptest.NewRecorder()
		request.Header.Set("Origin", c.origin)
		request.Header.Set("Authorization", "Bearer "+c.token)
		if guard.ServeHTTP(answer, request); !strings.Contains(answer.Body.String(), c.want) {
			t.Errorf("%+v: %s", c, answer.Body)
		}
	}
}
