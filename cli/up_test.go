package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/dashboard/local"
)

var quickSidecar = []string{"--calibration", "off", "--hugepages", "off", "--memory", "64Mi"}

// browser asks as the page does, at the address that a command printed.
type browser struct{ host, token string }

func openPrinted(t *testing.T, printed string) browser {
	t.Helper()
	parts := regexp.MustCompile(`http://(127\.0\.0\.1:\d+)/#token=(\w+)`).FindStringSubmatch(printed)
	if parts == nil {
		t.Fatalf("no address in %q", printed)
	}
	return browser{parts[1], parts[2]}
}

func (b browser) RoundTrip(request *http.Request) (*http.Response, error) {
	request.URL.Host, request.Host = b.host, b.host
	request.Header.Set("Authorization", "Bearer "+b.token)
	return http.DefaultTransport.RoundTrip(request)
}

func stopUp(t *testing.T, cli *exec.Cmd) {
	t.Helper()
	if err := cli.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cli.Wait(); err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited a minute for", what)
		}
	}
}

func TestUpKeepsEditedPoliciesForTheNextStart(t *testing.T) {
	store := filepath.Join(useBuiltSidecar(t), "policies.json")
	flags := append([]string{"--policy-store", store}, quickSidecar...)
	cli, printed := startUp(t, flags...)
	page := openPrinted(t, printed)
	if _, err := api.Call[api.Session](t.Context(), browser{page.host, "guess"}, api.GetSession, api.Request{}); api.ReasonOf(err) != api.Unauthorized {
		t.Errorf("without the token: %v", err)
	}

	policy := must(api.Call[api.Policy](t.Context(), page, api.GetPolicy, api.Request{Subject: local.DefaultPolicy}))
	save := func(dryRun, budget string) error {
		update := api.PolicyUpdate{Version: policy.Version, Spec: api.PolicySpec{"polling": map[string]any{"spinBudget": budget}}}
		_, err := api.Call[api.Policy](t.Context(), page, api.SavePolicy, api.Request{Subject: local.DefaultPolicy, Query: url.Values{"dryRun": {dryRun}}, Body: update})
		return err
	}
	if problem := string(must(json.Marshal(save("true", "soon")))); !strings.Contains(problem, `"field":"polling.spinBudget"`) || strings.Contains(problem, "column") {
		t.Errorf("a bad value gave %s", problem)
	}
	if dry, first, second := save("true", "7us"), save("false", "9us"), save("false", "11us"); dry != nil || first != nil || api.ReasonOf(second) != api.Conflict {
		t.Fatalf("a dry run, a save and a stale one gave: %v; %v; %v", dry, first, second)
	}
	if output, status := execute(t, "policy", "set", "default/detector", "delivery=isolated"); status != 0 {
		t.Fatal(output)
	}
	eventually(t, "the CLI's edit to be stored", func() bool { return bytes.Contains(must(os.ReadFile(store)), []byte("isolated")) })
	stopUp(t, cli)

	cli, printed = startUp(t, flags...)
	if output, _ := execute(t, "policy", "list"); !strings.Contains(output, "spinBudget=9us") || !strings.Contains(output, "delivery=isolated") {
		t.Errorf("after a restart:\n%s", output)
	}
	again := must(api.Call[api.Policy](t.Context(), openPrinted(t, printed), api.GetPolicy, api.Request{Subject: local.DefaultPolicy}))
	if len(again.Revisions) != 1 || !bytes.Equal(must(json.Marshal(again.Revisions[0].Spec)), must(json.Marshal(policy.Spec))) {
		t.Errorf("revisions: %+v", again.Revisions)
	}
	stopUp(t, cli)

	file := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(file, []byte("engine: cpu"), 0o600); err != nil {
		t.Fatal(err)
	}
	startUp(t, append(flags, "--policy="+file)...)
	if output, _ := execute(t, "policy", "list"); !regexp.MustCompile(`default +engine=cpu\n`).MatchString(output) {
		t.Errorf("--policy did not come first:\n%s", output)
	}
}

func TestUpLeavesAStoreThatItCannotReadAlone(t *testing.T) {
	store := filepath.Join(useBuiltSidecar(t), "policies.json")
	for content, want := range map[string]string{
		`{"version": 1, "da`:         "is damaged",
		`{"version": 2, "data": []}`: "has format 2",
		`{"version": 1, "data": [{"namespace": "a", "name": "b", "spec": {"engine": "fpga"}}]}`: "cannot restore the policy a/b",
	} {
		if err := os.WriteFile(store, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		var complaint bytes.Buffer
		status := Run(t.Context(), append([]string{"up", "--policy-store", store}, quickSidecar...), io.Discard, &complaint)
		if status != 1 || !strings.Contains(complaint.String(), want) || string(must(os.ReadFile(store))) != content {
			t.Errorf("%s: status %d: %s", content, status, &complaint)
		}
	}
}

func TestTopShowsASidecarsCallsWithOrWithoutUp(t *testing.T) {
	useBuiltSidecar(t)
	startUp(t, quickSidecar...)
	go func() {
		for t.Context().Err() == nil {
			calls := exec.CommandContext(t.Context(), sidecarProgram, "self-test")
			calls.Env = append(os.Environ(), "MEMLANE_WORKLOAD=probe")
			_ = calls.Run()
			time.Sleep(200 * time.Millisecond)
		}
	}()
	showsCalls := func() bool {
		var workloads api.WorkloadList
		output, _ := execute(t, "top", "-o", "json")
		return json.Unmarshal([]byte(output), &workloads) == nil && len(workloads.Items) == 1 && workloads.Items[0].CallsPerSecond > 0
	}
	eventually(t, "calls through `memlane up`", showsCalls)
	if output, _ := execute(t, "top"); !regexp.MustCompile(`WORKLOAD +CALLS/S.*\ndefault/probe +\d`).MatchString(output) {
		t.Error(output)
	}
	if err := os.Remove(dashboardSocket(new(target).adminPath())); err != nil {
		t.Fatal(err)
	}
	eventually(t, "calls from the sidecar alone", showsCalls)
}
