//go:build e2e

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
)

func TestAnUnmodifiedProgramInARestrictedPodGetsTheEngineAndKeepsItsOwnPreload(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	pod := ns.Build(harness.Spec{Name: "legacy", Node: c.Nodes[0]}.With("memlane.io/preload", "enabled"))
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "LD_PRELOAD", Value: "libz.so.1"}}
	// It never imports the SDK.
	pod.Spec.Containers[0].Command = []string{"python", "-c", `
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
source, copy = memoryview(os.urandom(1 << 20) * 32), memoryview(bytearray(32 << 20))
while True:
    copy[:] = source
    assert copy.obj == source.obj
    maps = open("/proc/self/maps").read()
    print(os.environ["LD_PRELOAD"], "/libz.so" in maps, "/libmemlane_offload.so" in maps)
    time.sleep(0.2)`}
	c.Must(c.Create(context.Background(), pod))

	c.Eventually("the engine to be loaded beside the pod's own library", func() error {
		last, _ := c.Try("kubectl", "logs", "--tail=1", "--namespace", ns.Name, pod.Name)
		return harness.Expect(strings.TrimSpace(last) == "libz.so.1 True True", "it says %q", last)
	})
	c.Eventually("the sidecar to know the process, and so to send it the workload's policy", func() error {
		known := slices.ContainsFunc(c.Status(c.Nodes[0]).Pods, func(found admin.PodStatus) bool {
			return found.Namespace == ns.Name && found.Name == pod.Name && len(found.Pids) == 1
		})
		return harness.Expect(known, "its status has no such pod")
	})
}
