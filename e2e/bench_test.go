//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// tinyBenchRun gives the arguments of a short run, with a results directory of its own.
func tinyBenchRun(t *testing.T, c *harness.Cluster, ns *harness.Namespace, workloads string, more ...string) (args []string, results string) {
	results = filepath.Join(t.TempDir(), "results")
	return append([]string{
		"bench", "run", workloads, "--cluster", "--scale=0.01", "--repeats=2", "--requests=2", "--transports=in-process,memlane,grpc,ray",
		"-n", ns.Name, "--image", c.Image("memlane-bench-lite"), "--results", results,
	}, more...), results
}

func expectNothingLeft(t *testing.T, c *harness.Cluster, ns *harness.Namespace, kinds string) {
	t.Helper()
	// The command waits only so long for a busy kubelet.
	c.Eventually("the run's objects to go", func() error {
		left, err := c.Try("kubectl", "get", kinds, "--namespace", ns.Name, "--selector", "app.kubernetes.io/name=memlane-bench", "--output", "name")
		return errors.Join(err, harness.Expect(left == "", "these are left:\n%s", left))
	})
}

// The steps in the browser are in web/browser/benchmarks.test.ts.
func TestABenchRunIsSavedStoredAndShownOnTheDashboard(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	editor, reader, stranger := ns.Name+"-editor", ns.Name+"-reader", ns.Name+"-stranger"
	grant(t, c, ns.Name, "edit", editor)
	grant(t, c, ns.Name, "view", reader)
	grant(t, c, "", "memlane-sign-in", reader)
	grant(t, c, "", "memlane-sign-in", stranger)
	c.Eventually("the roles to take effect", func() error {
		_, err := c.Try("kubectl", "auth", "can-i", "create", "benchmarkruns.memlane.io", "--namespace", ns.Name, "--as", editor)
		return err
	})

	args, results := tinyBenchRun(t, c, ns, "pagerank", "--node", c.Nodes[1])
	expectText(t, "a reader's run", memlane(t, c, 1, append(args, "--kubeconfig", kubeconfigOf(t, c, reader))...), "may not create pods")
	output := memlane(t, c, 0, append(args, "--kubeconfig", kubeconfigOf(t, c, editor))...)
	t.Log(output)
	for _, want := range []string{"The server runs on " + c.Nodes[1], "repeat 2 of 2", "two pods on one node", "Not run: ray"} {
		expectText(t, "the output", output, want)
	}
	expectNothingLeft(t, c, ns, "pods,offloadpolicies")

	name := c.Run("kubectl", "get", "benchmarkruns", "--namespace", ns.Name, "--output", "jsonpath={.items[*].metadata.name}")
	page, err := os.ReadFile(filepath.Join(results, name, "report.html"))
	c.Must(err)
	expectText(t, "the report", string(page), "Transport time of pagerank")
	comparison := c.Run(c.Path("bin/memlane"), "bench", "compare", filepath.Join(results, name), "benchmarkrun/"+name, "-n", ns.Name, "-o", "json")
	var compared struct {
		Changes []struct {
			Cell, Metric string
			Ratio        struct{ Value float64 }
		}
	}
	c.Must(json.Unmarshal([]byte(comparison), &compared))
	expectText(t, "the saved run beside the stored one", compared.Changes, "{memlane transport {1}}")
	expectText(t, "the saved run beside the stored one", compared.Changes, "{grpc transport {1}}")

	needNPM(t)
	saved, err := os.ReadFile(filepath.Join(results, name, "run.json"))
	c.Must(err)
	const markup = "<img src=x onerror=alert(1)>"
	for name, results := range map[string]string{"markup": strings.NewReplacer("pagerank", markup, "grpc", markup).Replace(string(saved)), "newer": `{"format": 2}`} {
		run := &v1alpha1.BenchmarkRun{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: name}, Spec: v1alpha1.BenchmarkRunSpec{Node: markup, Workloads: []string{markup}}}
		c.Must(run.Spec.SetResults([]byte(results)))
		c.Must(c.Create(t.Context(), run))
	}
	browse(t, c, "benchmarks", "NAMESPACE="+ns.Name, "RUN="+name, "NODE_NAME="+c.Nodes[1],
		"READER_ADDRESS="+openDashboard(t, c, kubeconfigOf(t, c, reader)), "STRANGER_ADDRESS="+openDashboard(t, c, kubeconfigOf(t, c, stranger)))
}

func TestABenchRunThatIsInterruptedOrCannotStartLeavesNoPod(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	// The image lacks what vit needs, so that workload is over at once.
	args, results := tinyBenchRun(t, c, ns, "vit,pagerank", "--repeats=100000")
	expectText(t, "a run without its image", memlane(t, c, 1, append(args, "--image", c.Image("memlane-python"))...), "No module named memlane_bench")
	expectNothingLeft(t, c, ns, "pods,offloadpolicies,benchmarkruns")
	if _, err := os.Stat(results); err == nil {
		t.Errorf("%s is left", results)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, c.Path("bin/memlane"), args...)
	var table strings.Builder
	command.Stdout = &table
	progress, err := command.StderrPipe()
	c.Must(err)
	c.Must(command.Start())
	for lines := bufio.NewScanner(io.TeeReader(progress, t.Output())); lines.Scan(); {
		if strings.Contains(lines.Text(), "repeat 1 of") {
			c.Must(command.Process.Signal(syscall.SIGINT))
		}
	}
	expectText(t, "the end", command.Wait(), "exit status 130")
	expectNothingLeft(t, c, ns, "pods,offloadpolicies")
	expectText(t, "the finished workloads", &table, "lacks pagerank")
}

func BenchmarkApplicationsBetweenPods(b *testing.B) {
	c := harness.Exclusive(b)
	// The test cluster has no uplink, and a small pool.
	command := exec.CommandContext(b.Context(), c.Path("bin/memlane"), "bench", "run", "all", "--cluster", "--scale=0.1", "--weights=seeded",
		"-n", c.Namespace().Name, "--image", c.Image("memlane-bench"), "--results", c.Path("memlane-results"))
	output, err := command.CombinedOutput()
	fmt.Printf("%s", output)
	c.Must(err)
	b.ReportMetric(0, "ns/op")
}
