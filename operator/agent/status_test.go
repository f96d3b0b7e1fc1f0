package agent

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// busyNode has one service with one replica, and no DSA.
func busyNode() observation {
	sidecar := &admin.Status{Version: "1.0", Pods: []admin.PodStatus{{Pids: []int{7}}, {}}}
	sidecar.Engine.DSA.Problem = &report.Problem{Code: "no-node", Reason: "no device node"}
	sidecar.Pool.Hugepages.State = admin.HugepageStateActive
	sidecar.Calibration.Paths = []admin.PathFit{{Engine: "cpu", Path: "cached", NsPerByte: 0.125}}
	sidecar.Services = []admin.ServiceStatus{{Namespace: "a", Name: "ocr", Replicas: []admin.ReplicaStatus{{}, {Draining: true}}}}
	return observation{sidecar: sidecar}
}

func TestStatusGivesThePluginsReasonForHavingNoQueue(t *testing.T) {
	seen := busyNode()
	problem := &report.Problem{Code: "sva-disabled", Reason: "no SVA", Remedy: "change the kernel"}
	seen.devices = report.Report{Problem: problem, Queues: []report.Queue{{Name: "wq0.0", Mode: "shared", State: "failed", Problem: problem}}}
	status := describe(v1alpha1.OffloadNodeStatus{}, seen)
	if c := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeDSA); c.Reason != "SvaDisabled" || c.Message != "no SVA; change the kernel" {
		t.Errorf("the DSA condition is %+v", c)
	}
	text, _ := json.Marshal(status)
	for _, want := range []string{`"pods":1,`, `"replicas":1,`, `"bytesPerSecond":8000000000`, `"mode":"shared","state":"failed","problem":"no SVA"`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s", text, want)
		}
	}
}

func TestANodeIsNotReadyWithoutItsSidecarOrWithARefusedPolicyAndKeepsItsServices(t *testing.T) {
	before := describe(v1alpha1.OffloadNodeStatus{}, busyNode())
	refusing := busyNode()
	refusing.refused = []admin.RefusedPolicy{{Namespace: "a", Pod: "p", Error: "bad"}}
	for reason, seen := range map[string]observation{"NotServing": {trouble: os.ErrClosed}, "PolicyRefused": refusing} {
		status := describe(before, seen)
		if c := meta.FindStatusCondition(status.Conditions, v1alpha1.NodeReady); c.Status != metav1.ConditionFalse || c.Reason != reason || len(status.Services) != 1 {
			t.Errorf("%s: got %+v", reason, status)
		}
	}
}

func TestStatusIsWrittenAtOnceForNewsAndSeldomForFigures(t *testing.T) {
	written := describe(v1alpha1.OffloadNodeStatus{}, busyNode())
	written.HeartbeatTime = metav1.Now()
	for name, c := range map[string]struct {
		change func(*observation)
		after  time.Duration
	}{
		"nothing":           {func(*observation) {}, heartbeatEvery},
		"memory in use":     {func(o *observation) { o.sidecar.Pool.UsedBytes = 1 << 30 }, gaugesEvery},
		"a client":          {func(o *observation) { o.sidecar.Services[0].Clients++ }, gaugesEvery},
		"a second replica":  {func(o *observation) { o.sidecar.Services[0].Replicas[1].Draining = false }, gaugesEvery},
		"the last replica":  {func(o *observation) { o.sidecar.Services[0].Replicas = nil }, 0},
		"a queue":           {func(o *observation) { o.sidecar.Engine.DSA.Problem = nil }, 0},
		"a sidecar's death": {func(o *observation) { o.sidecar, o.trouble = nil, errors.New("gone") }, 0},
	} {
		seen := busyNode()
		c.change(&seen)
		status, due := describe(written, seen), written.HeartbeatTime.Add(c.after)
		if !isDue(written, status, due) || (c.after > 0 && isDue(written, status, due.Add(-time.Second))) {
			t.Errorf("%s is not written after exactly %s", name, c.after)
		}
	}
}
