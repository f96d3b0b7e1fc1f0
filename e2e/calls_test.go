//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	mebibyte = 1 << 20
	hugepage = 2 * mebibyte
)

func TestRestrictedPodsWithDifferentUIDsExchange120MiBOverHugepages(t *testing.T) {
	harness.Connect(t).NeedHugepages()
	// Alone, so that no other test has taken the hugepages.
	c := harness.Exclusive(t)
	ns := c.Namespace()
	ns.Create(harness.Server("detector", c.Nodes[0]))
	py := ns.Create(harness.Client("camera", c.Nodes[0])).Python().Connect("detector")

	got := py.Exchange(120 * mebibyte)
	want := harness.Path{Delivery: "shared", Engine: "cpu", Copies: 1, PageSize: hugepage}
	if got.Request != want || got.Reply != want {
		t.Errorf("the request went by %+v and the reply by %+v, want %+v", got.Request, got.Reply, want)
	}
	if caller := (harness.Identity{Namespace: ns.Name, Workload: "pod-camera", Pod: "camera", ServiceAccount: "default"}); got.Caller != caller {
		t.Errorf("the server saw %+v, want %+v", got.Caller, caller)
	}
	var uid int
	c.Must(py.Try(&uid, "os.getuid()"))
	if uid == 0 || got.ServerUID == 0 || uid == got.ServerUID {
		t.Errorf("the client's uid is %d and the server's %d", uid, got.ServerUID)
	}
}

// With a server on each node, no choice of node but by colocation passes.
func TestColocateBringsAClientToItsServer(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	services, modes := []string{"left", "right"}, []string{"preferred", "required"}
	servers := []*harness.Pod{ns.Create(harness.Server("left", c.Nodes[0])), ns.Create(harness.Server("right", c.Nodes[1]))}
	clients := map[*harness.Pod]int{}
	for i, service := range services {
		servers[i].Await()
		for _, mode := range modes {
			spec := harness.Client(service+"-"+mode, "").With("memlane.io/colocate", service).With("memlane.io/colocate-mode", mode)
			clients[ns.Create(spec)] = i
		}
	}
	for pod, i := range clients {
		if node := pod.Await().Spec.NodeName; node != c.Nodes[i] {
			t.Fatalf("%s runs on %s, and its server on %s", pod.Name, node, c.Nodes[i])
		}
		pod.Python().Connect(services[i]).Exchange(mebibyte)
	}
}

// policyFor returns a policy that selects the pods with the label app=name.
func policyFor(ns *harness.Namespace, name string) *v1alpha1.OffloadPolicy {
	return &v1alpha1.OffloadPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: name + "-by-test"},
		Spec:       v1alpha1.OffloadPolicySpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}},
	}
}

func patchPolicy(c *harness.Cluster, policy *v1alpha1.OffloadPolicy, spec string) {
	c.Must(c.Patch(context.Background(), policy, client.RawPatch(types.MergePatchType, []byte(`{"spec": `+spec+`}`))))
}

func TestAnEditedPolicyChangesARunningClient(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	policy := policyFor(ns, "camera")
	c.Must(c.Create(t.Context(), policy))
	ns.Create(harness.Server("detector", c.Nodes[1]))
	py := ns.Create(harness.Client("camera", c.Nodes[1])).Python().Connect("detector")

	for _, step := range []struct {
		delivery string
		copies   int
	}{{"shared", 1}, {"isolated", 2}, {"shared", 1}} {
		patchPolicy(c, policy, fmt.Sprintf(`{"delivery": %q}`, step.delivery))
		c.Eventually(step.delivery+" delivery", func() error {
			path := py.Exchange(mebibyte).Request
			return harness.Expect(path.Delivery == step.delivery && path.Copies == step.copies, "the call went by %+v", path)
		})
	}
	patchPolicy(c, policy, `{"memory": {"quota": "8Mi"}}`)
	// A lower quota takes nothing away, so a segment that was granted too early would serve every retry.
	c.Eventually("the lower quota", func() error {
		pods := podsOf(c.Status(c.Nodes[1]), ns)
		lowered := slices.ContainsFunc(pods, func(pod admin.PodStatus) bool { return pod.Name == "camera" && pod.QuotaBytes == 8*mebibyte })
		return harness.Expect(lowered, "the sidecar has %+v", pods)
	})
	py.Raises("QuotaExceeded", "client.empty(32 << 20, 'uint8').size")
}

// podsOf returns what a sidecar's status says of one namespace's pods.
func podsOf(status admin.Status, ns *harness.Namespace) []admin.PodStatus {
	return slices.DeleteFunc(status.Pods, func(pod admin.PodStatus) bool { return pod.Namespace != ns.Name })
}

func TestADeletedPodsMemoryReturns(t *testing.T) {
	// Alone, so that the whole pool's figures are this test's.
	c := harness.Exclusive(t)
	node, ns := c.Nodes[1], c.Namespace()
	ns.Create(harness.Server("detector", node))
	camera := ns.Create(harness.Client("camera", node))
	py := camera.Python().Connect("detector")
	py.Run("held = client.call('invert', client.empty(64 << 20, 'uint8'))")
	if used := c.Status(node).Pool.UsedBytes; used < 64*mebibyte {
		t.Fatalf("the pool holds only %d bytes during the call", used)
	}

	camera.Delete()
	c.Eventually("the kernel to free the pod's segments", func() error {
		pool := c.Status(node).Pool
		return harness.Expect(pool.UsedBytes == 0 && pool.RingBytes == 0, "the pool is %+v", pool)
	})
	if pods := podsOf(c.Status(node), ns); len(pods) != 1 || pods[0].Name != "detector" {
		t.Errorf("the sidecar still knows %+v", pods)
	}
}
