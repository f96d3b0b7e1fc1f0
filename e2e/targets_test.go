//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"memlane.io/memlane/e2e/harness"
)

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func judge(b *testing.B, met bool, format string, args ...any) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	if met {
		b.Logf("met: "+format, args...)
	} else {
		b.Errorf("MISSED: "+format, args...)
	}
}

// Both pairs run the same programs, and take turns so that they meet the same noise.
func BenchmarkPodsAgainstPlainProcesses(b *testing.B) {
	const rounds, target = 21, 1.15
	c := harness.Connect(b)
	c.NeedInsides("compares pods with processes on the same machine")
	c.NeedHugepages()
	c = harness.Exclusive(b)
	ns := c.Namespace()
	ns.Create(harness.Server("detector", c.Nodes[0]))
	pods := ns.Create(harness.Client("camera", c.Nodes[0])).Python().Connect("detector")

	plain := c.StartPython(c.Path(".venv/bin/python"))
	plain.Run(`
import atexit, subprocess, sys
node = memlane.local(memory="1Gi").__enter__()
os.environ["MEMLANE_SOCKET"] = str(node.socket)
atexit.register(subprocess.Popen([sys.executable, %q, "detector"]).terminate)`, c.Path("e2e/programs/server.py"))
	pairs := []*harness.Python{pods, plain.Connect("detector")}

	for _, py := range pairs {
		if path := py.Exchange(120 * mebibyte).Request; path.PageSize != hugepage || path.Copies != 1 {
			b.Fatalf("the call went by %+v", path)
		}
		py.Run(`
import time
payload = np.ones(120 << 20, "uint8")
def milliseconds():
    started = time.perf_counter()
    assert client.call("last", payload).value == 1
    return (time.perf_counter() - started) * 1e3`)
	}
	var times [2][]float64
	for range rounds {
		for i, py := range pairs {
			var round []float64
			c.Must(py.Try(&round, "[milliseconds() for _ in range(12)][2:]"))
			times[i] = append(times[i], round...)
		}
	}
	inPods, inProcesses := median(times[0]), median(times[1])
	judge(b, inPods <= target*inProcesses, "120 MiB takes %.2f ms between pods and %.2f ms between plain processes: %.2fx, target %.2fx (medians of %d calls)",
		inPods, inProcesses, inPods/inProcesses, target, len(times[0]))
}

// The time runs from before the edit is sent until a call in the pod has gone the new way.
func BenchmarkAPolicyEditReachesAPod(b *testing.B) {
	const edits, target = 20, 2000
	c := harness.Exclusive(b)
	ns := c.Namespace()
	policy := policyFor(ns, "camera")
	c.Must(c.Create(b.Context(), policy))
	ns.Create(harness.Server("detector", c.Nodes[0]))
	py := ns.Create(harness.Client("camera", c.Nodes[0])).Python().Connect("detector")

	var times []float64
	for edit := range edits {
		delivery := []string{"isolated", "shared"}[edit%2]
		started := time.Now()
		patchPolicy(c, policy, fmt.Sprintf(`{"delivery": %q}`, delivery))
		for py.Exchange(mebibyte).Request.Delivery != delivery {
			if time.Since(started) > harness.Patience {
				b.Fatalf("delivery never became %s", delivery)
			}
		}
		times = append(times, time.Since(started).Seconds()*1e3)
	}
	judge(b, slices.Max(times) <= target, "a policy edit changes a running pod's calls in %.0f ms at the median and %.0f ms at worst, target %d ms (%d edits)",
		median(times), slices.Max(times), target, edits)
}
