//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// asPlugin runs `kubectl memlane`, and returns all that it printed.
func asPlugin(t *testing.T, c *harness.Cluster, args ...string) (string, int) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "kubectl", append([]string{"memlane"}, args...)...)
	command.Env = append(os.Environ(), "PATH="+c.Path("bin")+":"+os.Getenv("PATH"))
	output, err := command.CombinedOutput()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	return string(output), command.ProcessState.ExitCode()
}

func memlane(t *testing.T, c *harness.Cluster, wantStatus int, args ...string) string {
	t.Helper()
	output, status := asPlugin(t, c, args...)
	if status != wantStatus {
		t.Fatalf("memlane %s gave status %d:\n%s", strings.Join(args, " "), status, output)
	}
	return output
}

func awaitOutput(t *testing.T, c *harness.Cluster, wantStatus int, want string, args ...string) {
	t.Helper()
	c.Eventually("memlane "+strings.Join(args, " "), func() error {
		output, status := asPlugin(t, c, args...)
		return harness.Expect(status == wantStatus && strings.Contains(output, want), "status %d, and no %q in:\n%s", status, want, output)
	})
}

func TestKubectlFindsThePluginWhoseVersionIsTheCharts(t *testing.T) {
	c := harness.Connect(t)
	var chart struct{ AppVersion string }
	c.Must(yaml.Unmarshal([]byte(c.Run("helm", "show", "chart", c.Path("charts/memlane"))), &chart))
	output := memlane(t, c, 0, "version", "--socket", t.TempDir()+"/absent.sock")
	expectText(t, "kubectl memlane version", strings.Fields(output), "CLI "+chart.AppVersion+" Sidecar not running")
}

func TestCheckAndStatusDescribeAWorkingCluster(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	ns.Start(harness.Server("detector", c.Nodes[0]))
	awaitOutput(t, c, 0, "a dry run gave an annotated pod a slot", "check", "-n", ns.Name)
	awaitOutput(t, c, 0, "1 on "+c.Nodes[0], "status", "-n", ns.Name)
	awaitOutput(t, c, 0, "/detector is being served on "+c.Nodes[0], "check", "-n", ns.Name, "detector")
	expectText(t, "check --pre", memlane(t, c, 0, "check", "--pre", "-n", harness.System), "already installed in "+harness.System)
	expectText(t, "check --pre", memlane(t, c, 1, "check", "--pre", "-n", ns.Name), "enforces the Pod Security level restricted")

	var status struct {
		Nodes []struct{ Name, State string }
	}
	c.Must(json.Unmarshal([]byte(memlane(t, c, 0, "status", "-o", "json")), &status))
	for _, node := range c.Nodes {
		expectText(t, "status -o json", status.Nodes, node+" ready")
	}
}

func TestCheckSaysWhyAPodIsNotUsingMemlane(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	c.Must(c.Create(t.Context(), held(ns, harness.Spec{Name: "plain"})))
	ns.Create(harness.Client("dedicated", "").With(v1alpha1.AnnotationDSA, "dedicated"))
	ns.Create(harness.Client("lonely", "").With(v1alpha1.AnnotationColocate, "absent").With(v1alpha1.AnnotationColocateMode, "required"))
	mistyped := serverDeployment(ns, "")
	mistyped.Spec.Template.Annotations[v1alpha1.AnnotationDSA] = "yes"
	c.Must(c.Create(t.Context(), mistyped))

	awaitOutput(t, c, 1, "neither the pod nor its namespace", "check", "-n", ns.Name, "plain")
	awaitOutput(t, c, 1, "provision more DSA queues", "check", "-n", ns.Name, "dedicated")
	awaitOutput(t, c, 1, "start a replica of "+ns.Name+"/absent", "check", "-n", ns.Name, "lonely")
	awaitOutput(t, c, 0, "remedy: use auto, shared or dedicated", "check", "-n", ns.Name)
	c.Run("kubectl", "label", "namespace", ns.Name, "memlane.io/inject=enabled")
	awaitOutput(t, c, 1, "older than the namespace's label", "check", "-n", ns.Name, "plain")
}

func TestPolicySetChangesWhatItIsToldToAndNothingElse(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	set := func(wantStatus int, want string, args ...string) {
		t.Helper()
		expectText(t, args[0], memlane(t, c, wantStatus, append([]string{"policy", "set", "-n", ns.Name, "frames"}, args...)...), want)
	}
	c.Run("kubectl", "apply", "--namespace", ns.Name, "--filename", c.Path("sidecar/daemon/tests/policy.yaml"))
	set(1, "add --create", "engine=cpu")
	set(0, "Created", "--create", "selector=app=camera")
	set(0, "auto -> 0.9", "-f", c.Path("sidecar/daemon/tests/policy.yaml"))
	set(0, "-> 4Gi", "memory.quota=4 GiB", "copyThreads-")
	set(0, "nothing was stored", "--dry-run", "engine=dsa")
	set(1, `engine: Unsupported value: "dma": supported values: "auto", "cpu"`, "engine=dma", "delivery=shared")
	set(1, "from 1 to 64", "copyThreads=65")

	var policy v1alpha1.OffloadPolicy
	c.Must(c.Get(t.Context(), client.ObjectKey{Namespace: ns.Name, Name: "frames"}, &policy))
	got := policy.Spec
	expectText(t, "the stored policy", []any{got.Engine, got.Delivery, *got.Memory.Quota, got.CopyThreads, got.Autotune.Mode}, "[cpu isolated 4Gi auto off]")
	expectText(t, "policy list", memlane(t, c, 0, "policy", "list", "-A"), "allow=ingest/loader")
	expectText(t, "policy get", memlane(t, c, 0, "policy", "get", "-n", ns.Name, "frames", "-o", "json"), `"kind": "OffloadPolicy"`)
}
