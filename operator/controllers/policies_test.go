package controllers

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func podOf(name, deployment, policy string) metav1.PartialObjectMetadata {
	return metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{"app": deployment},
		Annotations: map[string]string{v1alpha1.AnnotationWorkload: "Deployment/" + deployment, v1alpha1.AnnotationPolicy: policy},
	}}
}

func selecting(name, label, value string) v1alpha1.OffloadPolicy {
	return v1alpha1.OffloadPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.OffloadPolicySpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{label: value}}},
	}
}

func TestEachPolicyReportsWhomItGovernsAndToWhomItLost(t *testing.T) {
	policies := []v1alpha1.OffloadPolicy{
		selecting("first", "app", "a"), selecting("second", "app", "a"), selecting("named", "app", "nobody"),
		selecting("idle", "app", "nobody"), selecting("invalid", "not a key", "a"),
	}
	found := takeSurvey([]metav1.PartialObjectMetadata{
		podOf("a-1", "a", ""), podOf("a-2", "a", ""), podOf("a-3", "a", "named"), podOf("b-1", "b", ""), podOf("c-1", "c", "gone"),
	}, policies)
	if got := fmt.Sprint(found.bare, len(found.stranded)); got != "map[Deployment/b:true] 1" {
		t.Errorf("the workloads without a policy, and the stranded pods: %s", got)
	}
	for i, want := range []string{
		"2 pods, Deployment/a 2 Selected [named], Valid GovernsPods NoConflict",
		"0 pods, Deployment/a 0  [first named], Valid Overridden Conflict",
		"1 pods, Deployment/a 1 Named [], Valid GovernsPods NoConflict",
		"0 pods, Valid NoPods NoConflict",
		"0 pods, InvalidSelector NoPods NoConflict",
	} {
		policy := &policies[i]
		found.usage[policy.Name].report(policy)
		got := fmt.Sprintf("%d pods,", policy.Status.Pods)
		for _, entry := range policy.Status.Workloads {
			got += fmt.Sprintf(" %s %d %s %v,", entry.Workload, entry.Pods, entry.Reason, entry.OverriddenBy)
		}
		for _, condition := range policy.Status.Conditions {
			got += " " + condition.Reason
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", policy.Name, got, want)
		}
	}
}

func TestTheTunersStatusIsKeptAndOutlastsAWorkloadsPods(t *testing.T) {
	tuned := func(name string, settings v1alpha1.Settings, age time.Duration) v1alpha1.WorkloadStatus {
		return v1alpha1.WorkloadStatus{Workload: v1alpha1.Workload{Kind: "Deployment", Name: name}, Pods: 1, Tuning: &v1alpha1.Tuning{
			Message: name, Settings: settings, Decisions: []v1alpha1.Decision{{Time: metav1.NewTime(time.Now().Add(-age))}},
		}}
	}
	blocking := v1alpha1.Settings{v1alpha1.KeyStrategy: "block"}
	policies := []v1alpha1.OffloadPolicy{selecting("all", "app", "running")}
	policies[0].Status.Workloads = []v1alpha1.WorkloadStatus{
		tuned("running", nil, 2*tuningGrace), tuned("between-runs", blocking, time.Hour),
		tuned("long-gone", blocking, 2*tuningGrace), tuned("never-changed", nil, time.Hour),
	}
	takeSurvey([]metav1.PartialObjectMetadata{podOf("a", "running", "")}, policies).usage["all"].report(&policies[0])
	var got string
	for _, entry := range policies[0].Status.Workloads {
		got += fmt.Sprintf("%s %d; ", entry.Tuning.Message, entry.Pods)
	}
	if want := "between-runs 0; running 1; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAnUntouchedDefaultThatGovernsNothingIsRemoved(t *testing.T) {
	const grace, kept = 10 * time.Minute, -1
	now := time.Now()
	inUse := func(p *v1alpha1.OffloadPolicy) *metav1.Condition {
		return meta.FindStatusCondition(p.Status.Conditions, v1alpha1.PolicyInUse)
	}
	for name, c := range map[string]struct {
		change func(*v1alpha1.OffloadPolicy)
		want   time.Duration
	}{
		"its pods have just gone": {func(*v1alpha1.OffloadPolicy) {}, 9 * time.Minute},
		"another policy has them": {func(p *v1alpha1.OffloadPolicy) { inUse(p).Reason = reasonOverridden }, 0},
		"it governs a pod":        {func(p *v1alpha1.OffloadPolicy) { inUse(p).Status = metav1.ConditionTrue }, kept},
		"a person made it":        {func(p *v1alpha1.OffloadPolicy) { p.Labels = nil }, kept},
		"its spec was edited":     {func(p *v1alpha1.OffloadPolicy) { p.Generation = 2 }, kept},
		"it was annotated":        {func(p *v1alpha1.OffloadPolicy) { p.ManagedFields[1].Subresource = "" }, kept},
		"its history was cleared": {func(p *v1alpha1.OffloadPolicy) { p.ManagedFields = nil }, kept},
	} {
		policy := &v1alpha1.OffloadPolicy{
			ObjectMeta: metav1.ObjectMeta{
				Generation: 1, Labels: map[string]string{v1alpha1.LabelManagedBy: v1alpha1.ManagedByOperator},
				ManagedFields: []metav1.ManagedFieldsEntry{{Manager: v1alpha1.ManagedByOperator}, {Manager: "other", Subresource: "status"}},
			},
			Status: v1alpha1.OffloadPolicyStatus{Conditions: []metav1.Condition{{
				Type: v1alpha1.PolicyInUse, Status: metav1.ConditionFalse, Reason: reasonNoPods, LastTransitionTime: metav1.NewTime(now.Add(-time.Minute)),
			}}},
		}
		c.change(policy)
		if wait, unneeded := timeToRemoval(policy, grace, now); unneeded == (c.want == kept) || unneeded && wait != c.want {
			t.Errorf("%s: got %s, %t", name, wait, unneeded)
		}
	}
}
