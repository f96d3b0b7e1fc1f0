//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	madeUpRoot = "/var/lib/memlane-made-up"
	// Above any offload threshold.
	offloaded = 16 << 20
	dsaModel  = "dsa-model"
)

// dsaNode is a node with one made-up device, which the chart gives a shared wq0.0 and a dedicated wq0.1.
type dsaNode struct {
	*harness.Cluster
	name string
}

func makeUpDSA(t *testing.T, c *harness.Cluster, node string) dsatest.Tree {
	root := c.NodeRoot(node)
	c.Must(errors.Join(os.RemoveAll(root+madeUpRoot), os.RemoveAll(root+"/var/lib/memlane/queues.json")))
	tree := dsatest.New(t, root+madeUpRoot)
	tree.AddDevice("dsa0", 0)
	tree.AddDevice("iax1", 0)
	tree.BuildDriver()
	label := func(value string) {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {"memlane.io/dsa": %s}}}`, value))
		c.Must(c.Patch(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, patch))
	}
	label(`"true"`)
	t.Cleanup(func() { label("null") })
	return tree
}

func (n dsaNode) awaitAllocatable(slots, shared, dedicated int64) {
	want := []int64{slots, shared, dedicated}
	n.Eventually(fmt.Sprint(n.name, " to offer ", want), func() error {
		var node corev1.Node
		err := n.Get(context.Background(), client.ObjectKey{Name: n.name}, &node)
		var got []int64
		for _, name := range []corev1.ResourceName{v1alpha1.ResourceIPC, v1alpha1.ResourceDSAShared, v1alpha1.ResourceDSADedicated} {
			got = append(got, node.Status.Allocatable.Name(name, "").Value())
		}
		return errors.Join(err, harness.Expect(slices.Equal(got, want), "it offers %v", got))
	})
}

func (n dsaNode) awaitStatus(what string, holds func(status v1alpha1.OffloadNodeStatus, dsa metav1.Condition) bool) {
	n.Eventually(n.name+" to report "+what, func() error {
		var node v1alpha1.OffloadNode
		err := n.Get(context.Background(), client.ObjectKey{Name: n.name}, &node)
		dsa := meta.FindStatusCondition(node.Status.Conditions, v1alpha1.NodeDSA)
		return errors.Join(err, harness.Expect(dsa != nil && holds(node.Status, *dsa), "it reports %+v", node.Status))
	})
}

func (n dsaNode) awaitQueues() {
	// 110 plain slots, and the shared queue's 32 pods: 24 by slot and 8 on request.
	n.awaitAllocatable(134, 8, 1)
	n.awaitStatus("healthy queues", func(status v1alpha1.OffloadNodeStatus, dsa metav1.Condition) bool {
		return status.Engine == dsaModel && dsa.Status == metav1.ConditionTrue && len(status.Queues) == 2
	})
}

// The first node's containerd has no CDI, and the second's has.
func TestNodesWithMadeUpDSA(t *testing.T) {
	c := harness.Connect(t)
	c.NeedInsides("makes up a node's sysfs")
	tree := makeUpDSA(t, c, c.Nodes[0])
	args := []string{"--values", c.Path("charts/memlane/values-dsa.yaml")}
	for _, setting := range []string{
		"pool.hugepages=0", "dsa.madeUpRoot=" + madeUpRoot, "dsa.provision.dedicatedQueues=1",
		"devicePluginEnv.LD_PRELOAD=" + madeUpRoot + "/driver.so",
		// As in a restricted pod.
		"extraEnv.MEMLANE_DSA_MODEL=portal=refused",
	} {
		args = append(args, "--set", "nodeGroups.dsa."+setting)
	}
	c = harness.Exclusive(t, args...)
	on := func(t *testing.T, node int) dsaNode { return dsaNode{harness.Connect(t), c.Nodes[node]} }

	t.Run("accel-config provisions one node, and the other says why it has no queue", func(t *testing.T) {
		on(t, 0).awaitQueues()
		var got []string
		for _, attribute := range []string{"state", "mode", "size", "block_on_fault", "max_transfer_size"} {
			got = append(got, tree.Get("wq0.0", attribute))
		}
		if want := "enabled shared 64 1 2147483648"; strings.Join(got, " ") != want {
			t.Errorf("wq0.0 is %v, want %s", got, want)
		}
		on(t, 1).awaitAllocatable(110, 0, 0)
		on(t, 1).awaitStatus("why", func(status v1alpha1.OffloadNodeStatus, dsa metav1.Condition) bool {
			return status.Engine == "cpu" && dsa.Status == metav1.ConditionFalse && strings.Contains(dsa.Message, "DSA")
		})
	})
	if t.Failed() {
		return
	}
	trees := []dsatest.Tree{tree, makeUpDSA(t, c, c.Nodes[1])}

	for node, runtime := range []string{"without CDI", "with CDI"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			n := on(t, node)
			n.awaitQueues()
			ns := n.Namespace()
			ns.Create(harness.Server("detector", n.name))
			ns.Create(harness.Client("owner", n.name).With(v1alpha1.AnnotationDSA, "dedicated"))
			step := func(name string, test func(*testing.T, dsaNode, *harness.Namespace)) {
				t.Run(name, func(t *testing.T) { test(t, on(t, node), ns.For(t)) })
			}
			step("basic annotations offload every copy", func(t *testing.T, n dsaNode, ns *harness.Namespace) {
				basicPodsOffload(t, n, ns, node == 1)
			})
			step("a dedicated queue goes to one pod", dedicatedQueueHasOnePod)
			step("the sidecar is not root and has no dedicated queue", sidecarKeepsLittle)
			step("failed queues leave the count and the CPU copies", func(t *testing.T, n dsaNode, ns *harness.Namespace) {
				failedQueuesFallBack(t, n, ns, trees[node])
			})
		})
	}
}

func basicPodsOffload(t *testing.T, n dsaNode, ns *harness.Namespace, cdi bool) {
	py := ns.Create(harness.Client("camera", n.name)).Python().Connect("detector")
	if call := py.Exchange(offloaded); call.Request.Engine != dsaModel || call.Reply.Engine != dsaModel || call.Request.Delivery != "shared" {
		t.Errorf("the call went by %+v", call)
	}
	var node string
	n.Must(py.Try(&node, `s = os.stat("/dev/dsa/wq0.0"); f"{os.listdir('/dev/dsa')} {s.st_uid} {s.st_mode:o}"`))
	if want := map[bool]string{true: "['wq0.0'] 1000 20660", false: "['wq0.0'] 0 20666"}[cdi]; node != want {
		t.Errorf("the pod's nodes, owner and mode are %s, want %s", node, want)
	}

	n.Must(n.Create(t.Context(), &v1alpha1.OffloadPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "isolated"},
		Spec:       v1alpha1.OffloadPolicySpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "camera"}}, Delivery: "isolated"},
	}))
	n.Eventually("isolated delivery", func() error {
		return harness.Expect(py.Exchange(offloaded).Request.Delivery == "isolated", "it is shared")
	})
	channels := n.Status(n.name).Channels
	at := slices.IndexFunc(channels, func(c admin.ChannelStatus) bool { return c.Delivery == "isolated" })
	if at < 0 {
		t.Fatalf("no channel is isolated: %+v", channels)
	}
	for _, flow := range []admin.Flow{channels[at].Traffic.Requests, channels[at].Traffic.Replies} {
		if len(flow.Snapshots) != 1 || flow.Snapshots[0].Path != dsaModel {
			t.Errorf("the sidecar's copies went by %+v", flow)
		}
	}
}

func dedicatedQueueHasOnePod(t *testing.T, n dsaNode, ns *harness.Namespace) {
	n.Eventually("the first pod", func() error { return harness.Expect(len(ns.Pods("owner")) == 1, "it is not ready") })
	owner, rival := ns.Pods("owner")[0], ns.Create(harness.Client("rival", n.name).With(v1alpha1.AnnotationDSA, "dedicated"))
	usesQueue := func(pod *harness.Pod) {
		py := pod.Python().Connect("detector")
		defer py.Close()
		var queues string
		n.Must(py.Try(&queues, `os.environ["MEMLANE_DSA_QUEUES"]`))
		if path := py.Exchange(offloaded).Request; queues != "wq0.1" || path.Engine != dsaModel {
			t.Errorf("%s has %s, and its request went by %+v", pod.Name, queues, path)
		}
	}
	usesQueue(owner)
	n.Eventually("the second pod to wait", func() error {
		err := rival.Refresh()
		conditions := fmt.Sprint(rival.Status.Conditions)
		return errors.Join(err, harness.Expect(strings.Contains(conditions, "Insufficient "+v1alpha1.ResourceDSADedicated), "it has %s", conditions))
	})
	owner.Delete()
	usesQueue(rival)
}

func sidecarKeepsLittle(t *testing.T, n dsaNode, _ *harness.Namespace) {
	status := n.Status(n.name)
	proc := fmt.Sprintf("%s/proc/%d/", n.NodeRoot(n.name), status.PID)
	process, err := os.ReadFile(proc + "status")
	n.Must(err)
	// SYS_NICE and SYS_RAWIO.
	for _, want := range []string{"Uid:\t47011\t47011\t47011", "CapPrm:\t0000000000820000", "CapBnd:\t0000000000820000", "NoNewPrivs:\t1"} {
		if !strings.Contains(string(process), want) {
			t.Errorf("the sidecar lacks %q:\n%s", want, process)
		}
	}
	for _, queue := range status.Engine.DSA.Queues {
		if (queue.State == admin.DSAQueueStateHealthy) != (queue.Name == "wq0.0") {
			t.Errorf("for the sidecar, %s is %s", queue.Name, queue.State)
		}
	}
	if !strings.Contains(status.Calibration.Fingerprint, "wq0.0") {
		t.Errorf("the calibration is for %q", status.Calibration.Fingerprint)
	}
}

func failedQueuesFallBack(t *testing.T, n dsaNode, ns *harness.Namespace, tree dsatest.Tree) {
	tree.RemoveNode("wq0.0")
	tree.Set("wq0.1", "state=disabled")
	n.awaitAllocatable(134, 0, 0)
	n.awaitStatus("why", func(status v1alpha1.OffloadNodeStatus, _ metav1.Condition) bool {
		return strings.Contains(status.Queues[0].Problem, "device node") && status.Queues[1].State == "failed"
	})
	path := ns.Create(harness.Client("late", n.name)).Python().Connect("detector").Exchange(offloaded).Request
	if path.Engine != "cpu" || !strings.Contains(path.Fallback, "dsa-unusable") {
		t.Errorf("the request went by %+v", path)
	}

	tree.AddNode("wq0.0")
	tree.Set("wq0.1", "state=enabled")
	n.awaitAllocatable(134, 8, 1)
}
