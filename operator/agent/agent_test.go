package agent

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// What a process is told under policy(2) and policy(3).
const twoThreads, threeThreads = `"copyThreads":2`, `"copyThreads":3`

func TestAProcessGetsItsPodsIdentityPolicyAndNames(t *testing.T) {
	p := newRig(t).start().connect()
	p.hear(`"namespace":"vision"`, `"workload":"deployment-detector"`, `"pod":"detector-1"`, `"serviceAccount":"seer"`, twoThreads)
	p.say(`{"type": "serve", "endpoint": 1, "service": "detector"}`)
	p.hear("registered")
	p.say(`{"type": "serve", "endpoint": 2, "service": "billing"}`)
	p.hear("rejected", "memlane.io/serve")

	p.events["offloadpolicies"] <- policy(3)
	p.hear("settings", threeThreads)
}

func TestOnlyAContainerWithASlotIsAdmitted(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*rig)
		want    string
	}{
		"no slot":                            {func(r *rig) { r.hasSlot = false }, "container app has no memlane.io/ipc slot"},
		"a cgroup that is named after a pod": {func(r *rig) { r.place(os.Getpid(), "/user.slice/kubepods/pod1") }, "in no pod"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.arrange(r)
			r.start().connect().hear("refused", c.want)
		})
	}
}

func TestARestartedSidecarHasThePoliciesBeforeItsFirstProcess(t *testing.T) {
	r := newRig(t).start()
	for range 5 {
		r.connect().hear("welcome", twoThreads)
		r.stopSidecar()
		r.start()
	}
}

func TestTheAgentAndTheSidecarCanBothRestartInAnAPIOutage(t *testing.T) {
	r := newRig(t).start()
	r.connect().hear("welcome")
	r.setAPIDown(true)
	r.stopAgent()
	r.stopSidecar()
	r.startAgent()
	p := r.start().connect()
	p.hear(`"serviceAccount":"seer"`, twoThreads)

	r.mu.Lock()
	r.items["offloadpolicies"] = []any{policy(3)}
	r.mu.Unlock()
	r.setAPIDown(false)
	p.hear("settings", threeThreads)
}

func TestAPodThatOnlyTheRuntimeKnowsGetsItsPolicyAndNoServiceAccount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.items["pods"] = nil
	r.start().connect().hear(`"workload":"deployment-detector"`, `"serviceAccount":"_unknown"`, twoThreads)
}

func TestAnAgentThatKnowsNoPoliciesAdmitsNobodyAndDeniesNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.setAPIDown(true)
	r.start().connect().hear("refused", "did not say who this process is")
	r.setAPIDown(false)
	r.connect().hear("welcome", twoThreads)
}

func TestAClientIsToldWhichLiveNodesHaveAReplica(t *testing.T) {
	r := newRig(t)
	node := func(name string, replicas int32, heartbeat metav1.Time) any {
		return v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.OffloadNodeStatus{
			HeartbeatTime: heartbeat, Services: []v1alpha1.NodeService{{Namespace: "vision", Name: "ocr", Replicas: replicas}},
		}}
	}
	now := metav1.Now()
	r.items["offloadnodes"] = []any{
		node("west", 1, now), node("east", 2, now), node("here", 1, now), node("callers", 0, now),
		node("dead", 1, metav1.NewTime(now.Add(-2*v1alpha1.StaleAfter))),
	}
	p := r.start().connect()
	p.hear("welcome")
	p.say(`{"type": "connect", "endpoint": 1, "service": "ocr"}`)
	p.say(`{"type": "presented"}`)
	p.hear("registered")
	// A process can be admitted before the agent has heard of the other nodes.
	for !strings.Contains(p.hear("obstacle"), "only on east, west;") {
		t.Log("the sidecar named another obstacle first")
	}
}

func TestADeletedPodKeepsItsPolicyUntilItsSandboxIsGone(t *testing.T) {
	v := loadView(t.TempDir() + "/view.json")
	policies := []v1alpha1.OffloadPolicy{{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "pod-p"}}}
	v.replace([]pod{newPod(metav1.ObjectMeta{Namespace: "a", Name: "p", UID: "1"}, "default")}, policies)
	v.replace(nil, policies)
	for _, running := range []bool{true, false} {
		v.forget(func(types.UID) bool { return running })
		if got, _, _ := v.podPolicies(); (len(got) == 1) != running {
			t.Errorf("with a sandbox: %t, the policies are %v", running, got)
		}
	}
}

func TestTheSidecarIsSentNeitherSelectorsNorFinishedPods(t *testing.T) {
	file := t.TempDir() + "/view.json"
	policies := []v1alpha1.OffloadPolicy{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "all"},
		Spec:       v1alpha1.OffloadPolicySpec{Selector: &metav1.LabelSelector{}, Engine: "cpu"},
	}}
	var pods []pod
	for _, phase := range []corev1.PodPhase{corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed} {
		mirrored, err := essence(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: string(phase), UID: types.UID(phase)},
			Status:     corev1.PodStatus{Phase: phase},
		})
		if err != nil {
			t.Fatal(err)
		}
		pods = append(pods, listedPod(mirrored.(*corev1.Pod)))
	}
	running := loadView(file)
	running.replace(pods, policies)

	for name, v := range map[string]*view{"running": running, "restarted": loadView(file)} {
		got, _, _ := v.podPolicies()
		if len(got) != 2 || got[0].Pod != "Pending" || got[1].Pod != "Running" {
			t.Errorf("a %s agent sends %+v", name, got)
		}
		for _, sent := range got {
			if spec := sent.Policy.(v1alpha1.OffloadPolicySpec); spec.Selector != nil || spec.Engine != "cpu" {
				t.Errorf("a %s agent sends %+v", name, sent)
			}
		}
	}
}
