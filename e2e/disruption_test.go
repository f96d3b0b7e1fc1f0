//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"memlane.io/memlane/e2e/harness"
)

// totals is a line of programs/traffic.py.
type totals struct {
	Time     float64
	Delivery string
	Answered map[string]int
	Failures []string
}

func (t totals) calls() (sum int) {
	for _, count := range t.Answered {
		sum += count
	}
	return sum
}

// traffic is a client pod that calls a server Deployment all the time.
type traffic struct {
	caller *harness.Pod
}

// flows waits until calls have been answered from now on, and fails if any call has ever failed.
func (f traffic) flows(t *testing.T) (history []totals) {
	t.Helper()
	c := harness.Connect(t)
	mark := -1
	c.Eventually("more calls to be answered", func() error {
		logs, err := f.caller.Logs()
		history = nil
		for line := range strings.Lines(logs) {
			var entry totals
			if json.Unmarshal([]byte(line), &entry) == nil {
				history = append(history, entry)
			}
		}
		if len(history) == 0 {
			return errors.Join(err, errors.New("the client has reported nothing"))
		}
		latest := history[len(history)-1]
		if len(latest.Failures) > 0 {
			t.Fatalf("calls failed: %s", strings.Join(latest.Failures, "\n"))
		}
		if mark < 0 {
			mark = latest.calls()
		}
		return harness.Expect(latest.calls() > mark+10, "%d calls so far", latest.calls())
	})
	c.Must(f.caller.Refresh())
	if restarts := f.caller.Status.ContainerStatuses[0].RestartCount; restarts > 0 {
		t.Fatalf("the client restarted %d times", restarts)
	}
	return history
}

// during keeps a component stopped for a while, and checks that calls were answered in that time.
func (f traffic) during(t *testing.T, component string) {
	t.Helper()
	start := harness.Connect(t).Stop(component)
	from := time.Now()
	time.Sleep(3 * time.Second)
	until := time.Now()
	start()
	var inside []totals
	for _, entry := range f.flows(t) {
		if at := time.UnixMilli(int64(entry.Time * 1e3)); at.After(from) && at.Before(until) {
			inside = append(inside, entry)
		}
	}
	if len(inside) < 2 || inside[0].calls() == inside[len(inside)-1].calls() {
		t.Errorf("without %s the client reported %+v", component, inside)
	}
}

func serverDeployment(ns *harness.Namespace, node string) *appsv1.Deployment {
	pod := ns.Build(harness.Server("detector", node))
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
		TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(8080)},
	}}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: pod.Name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec},
	}}
}

func TestNoSharedCallFails(t *testing.T) {
	// The upgrade below then arrives at the standard installation, which saves another.
	c := harness.Exclusive(t, "--set", "gateway.enabled=false,operator.logLevel=debug")
	node, ns := c.Nodes[0], c.Namespace()
	c.Must(c.Create(t.Context(), serverDeployment(ns, node)))
	spec := harness.Client("camera", node)
	spec.Program = []string{"traffic.py", "detector"}
	load := traffic{ns.Start(spec)}
	load.flows(t)

	admitsANewClient := func(t *testing.T) {
		c := harness.Connect(t)
		c.AwaitWebhook()
		c.Eventually("a new pod to call", func() error {
			pod := ns.For(t).Create(harness.Client(fmt.Sprint("new-", time.Now().UnixMilli()), node))
			if err := pod.Admitted(); err != nil {
				return err
			}
			pod.Python().Connect("detector").Exchange(mebibyte)
			return nil
		})
	}

	t.Run("with the gateway off", func(t *testing.T) { expectNoGateway(t, ns, node, c.Nodes[1]) })

	t.Run("during a helm upgrade", func(t *testing.T) {
		before := harness.Connect(t).NodePod(node).UID
		c := harness.Exclusive(t)
		if c.NodePod(node).UID == before {
			t.Fatal("the upgrade did not replace the sidecar")
		}
		load.flows(t)
		c.Eventually("the new sidecar to account for the open channel", func() error {
			pods := podsOf(c.Status(node), ns)
			return harness.Expect(len(pods) == 2 && pods[0].LiveBytes > 0, "it reports %+v", pods)
		})
	})

	t.Run("during a rolling update of the server", func(t *testing.T) {
		c := harness.Connect(t)
		old := ns.For(t).Pods("detector")[0]
		c.Run("kubectl", "rollout", "restart", "deployment/detector", "--namespace", ns.Name)
		old.AwaitGone()
		history := load.flows(t)
		if answered := history[len(history)-1].Answered; len(answered) != 2 {
			t.Errorf("calls were answered by %v, want the old pod and the new", answered)
		}
	})

	t.Run("without the operator", func(t *testing.T) {
		c := harness.Connect(t)
		defer c.AwaitWebhook()
		defer scaleOperator(t, c, 2)
		scaleOperator(t, c, 0)
		load.flows(t)
	})

	t.Run("during a kubelet restart", func(t *testing.T) {
		load.during(t, node+"-kubelet")
		admitsANewClient(t)
	})

	t.Run("without the API server", func(t *testing.T) {
		load.during(t, "apiserver")
		admitsANewClient(t)
		load.flows(t)
	})
}
