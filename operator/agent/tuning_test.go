package agent

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func tunedPolicy(mode string) map[string]any {
	tuned := policy(2)
	tuned["spec"] = json.RawMessage(`{"selector": {}, "copyThreads": 2, "autotune": {"mode": "` + mode + `"}}`)
	tuned["status"] = json.RawMessage(`{"workloads": [{"kind": "Deployment", "name": "detector",
		"tuning": {"state": "Converged", "settings": {"copyThreads": "3", "offloadThreshold": "1Mi"}}}]}`)
	return tuned
}

func TestTunedSettingsReachAProcessOnlyWhileThePolicyAppliesThem(t *testing.T) {
	const tuned, untuned = `"offloadThreshold":1048576`, `"offloadThreshold":null`
	r := newRig(t)
	r.items["offloadpolicies"] = []any{tunedPolicy("recommend")}
	p := r.start().connect()
	p.hear("welcome", twoThreads, untuned)
	r.events["offloadpolicies"] <- tunedPolicy("apply")
	p.hear("settings", twoThreads, tuned)
	r.events["offloadpolicies"] <- tunedPolicy("off")
	p.hear("settings", twoThreads, untuned)
}

func TestAWorkloadUnderTwoPoliciesIsNotTuned(t *testing.T) {
	workload := v1alpha1.Workload{Kind: "Deployment", Name: "detector"}
	under := func(policy string) pod {
		return pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			v1alpha1.AnnotationWorkload: workload.String(), v1alpha1.AnnotationPolicy: policy,
		}}}
	}
	policies := []v1alpha1.OffloadPolicy{{ObjectMeta: metav1.ObjectMeta{Name: "tuned"}}, {ObjectMeta: metav1.ObjectMeta{Name: "plain"}}}
	policies[0].Status.Workloads = []v1alpha1.WorkloadStatus{{Workload: workload, Tuning: &v1alpha1.Tuning{Settings: v1alpha1.Settings{"mode": "sync"}}}}
	for second, want := range map[string]int{"tuned": 1, "plain": 0, "missing": 0} {
		v := &view{knowledge: knowledge{Policies: policies, Pods: map[types.UID]pod{"1": under("tuned"), "2": under(second), "3": under("tuned")}}}
		if got, _ := v.tuning(); len(got.Workloads) != want {
			t.Errorf("with a pod under %s: %+v", second, got)
		}
	}
}
