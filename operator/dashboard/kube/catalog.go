// Package kube joins the dashboard and the receiver to a cluster: its objects, its users and its RBAC.
package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

// Catalog reads the operator's cache.
type Catalog struct{ Cache client.Reader }

// Policies implements dashboard.Catalog.
func (c Catalog) Policies(ctx context.Context, namespace string) ([]dashboard.Policy, error) {
	var list v1alpha1.OffloadPolicyList
	err := c.Cache.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	policies := make([]dashboard.Policy, len(list.Items))
	for i := range list.Items {
		policy := &list.Items[i]
		policies[i] = dashboard.Policy{
			Ref: api.Ref{Namespace: policy.Namespace, Name: policy.Name}, Spec: &policy.Spec, Autotune: policy.Spec.Autotune,
			Problem: problemOf(policy.Status.Conditions), Workloads: governedBy(&policy.Status),
		}
	}
	return policies, err
}

// Nodes implements dashboard.Catalog.
func (c Catalog) Nodes(ctx context.Context) ([]v1alpha1.OffloadNode, error) {
	var list v1alpha1.OffloadNodeList
	err := c.Cache.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

func governedBy(status *v1alpha1.OffloadPolicyStatus) (governed []dashboard.Governed) {
	for _, workload := range status.Workloads {
		if workload.Pods > 0 {
			governed = append(governed, dashboard.Governed{Name: workload.ID(), Pods: int(workload.Pods), Tuning: workload.Tuning})
		}
	}
	return governed
}

func problemOf(conditions []metav1.Condition) string {
	if accepted := meta.FindStatusCondition(conditions, v1alpha1.PolicyAccepted); accepted != nil && accepted.Status == metav1.ConditionFalse {
		return accepted.Message
	}
	if conflicted := meta.FindStatusCondition(conditions, v1alpha1.PolicyConflicted); conflicted != nil && conflicted.Status == metav1.ConditionTrue {
		return conflicted.Message
	}
	return ""
}
