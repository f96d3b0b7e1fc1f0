//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// One pod calls its own slow handler for as long as the test lasts, and notes how each request was copied.
const tunedTraffic = `
import threading, time
server = memlane.Server("model")
@server.handler("infer")
def infer(request):
    global injected
    injected = request.path.cache_injection
    time.sleep(0.01)
server.start()
client = memlane.connect("model", timeout=120)
def call_for_ever():
    while True:
        client.call("infer", bytes(1 << 16), timeout=120)
client.call("infer", bytes(1 << 16), timeout=120)
threading.Thread(target=call_for_ever, daemon=True).start()`

// Which candidate wins depends on timing, so the tuner's own tests and its benchmark judge that.
func TestTheTunerTriesSettingsInAPodAndTellsWhy(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	py := ns.Create(harness.Client("camera", c.Nodes[0]).With(v1alpha1.AnnotationServe, "model")).Python()
	py.Run("%s", tunedTraffic)

	var policy v1alpha1.OffloadPolicy
	await := func(what string, check func(*v1alpha1.Tuning) error) {
		t.Helper()
		c.Eventually(what, func() error {
			policy = v1alpha1.OffloadPolicy{}
			err := c.Get(t.Context(), client.ObjectKey{Namespace: ns.Name, Name: "pod-camera"}, &policy)
			if err != nil || len(policy.Status.Workloads) == 0 || policy.Status.Workloads[0].Tuning == nil {
				return fmt.Errorf("no tuning in the status (%w)", err)
			}
			return check(policy.Status.Workloads[0].Tuning)
		})
	}
	awaitEvent := func(text string) {
		t.Helper()
		c.Eventually("an event with "+text, func() error {
			events := c.Run("kubectl", "events", "-n", ns.Name, "--for", "offloadpolicy/pod-camera")
			return harness.Expect(strings.Contains(events, text), "there are only:\n%s", events)
		})
	}
	awaitInjection := func(want bool) {
		t.Helper()
		c.Eventually(fmt.Sprint("cache injection to be ", want), func() error {
			var injected bool
			c.Must(py.Try(&injected, "injected"))
			return harness.Expect(injected == want, "it is %t", injected)
		})
	}

	awaitOutput(t, c, 0, "Changed", "policy", "set", "-n", ns.Name, "pod-camera", "autotune.mode=apply", "autotune.objective=cpu")
	await("a trial's evidence", func(tuning *v1alpha1.Tuning) error {
		measured := slices.ContainsFunc(tuning.Decisions, func(d v1alpha1.Decision) bool { return d.Evidence != nil && d.Evidence.Pairs >= 2 })
		return harness.Expect(measured, "%+v", tuning)
	})
	awaitEvent("CPU per call")

	// As an earlier leader might have left it.
	await("the status to be replaced", func(tuning *v1alpha1.Tuning) error {
		tuning.Settings, tuning.Trial, tuning.Recommendation = v1alpha1.Settings{v1alpha1.KeyCacheInjection: "never"}, nil, nil
		tuning.Search.ResumeTime = &metav1.Time{Time: time.Now().Add(time.Hour)}
		return c.Client.Status().Update(t.Context(), &policy)
	})
	awaitInjection(false)
	memlane(t, c, 0, "policy", "set", "-n", ns.Name, "pod-camera", "autotune.mode=recommend")
	awaitInjection(true)
	awaitEvent("went back to cacheInjection=auto")

	awaitOutput(t, c, 0, "polling.strategy: auto -> block", "tune", "-n", ns.Name, "camera")
	await("the spec to have only a person's two edits", func(*v1alpha1.Tuning) error {
		return harness.Expect(policy.Generation == 3, "its generation is %d", policy.Generation)
	})
	memlane(t, c, 0, "tune", "-n", ns.Name, "pod/camera", "--apply")
	await("the advice to be followed", func(*v1alpha1.Tuning) error {
		return harness.Expect(policy.Spec.Polling.Strategy == "block", "%+v", policy.Spec)
	})
}
