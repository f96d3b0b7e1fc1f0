// Package controllers keeps memlane's resources in step with the cluster's pods and nodes.
package controllers

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// Policies gives each workload a policy, and each policy its status. It takes a namespace at a time,
// since one policy's change can move pods to or from any other.
type Policies struct {
	// Client's cache must hold only the injected pods that have not finished.
	Client client.Client
	Events record.EventRecorder
	// Grace is how long a default outlives its workload's last pod, so that a restart keeps it.
	Grace time.Duration
}

// Register adds the controller to a manager.
func (p *Policies) Register(m manager.Manager) error {
	wholeNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: object.GetNamespace()}}}
	})
	relabelled := predicate.Or[client.Object](predicate.LabelChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	return builder.ControllerManagedBy(m).Named("policies").
		Watches(&v1alpha1.OffloadPolicy{}, wholeNamespace).
		WatchesMetadata(&corev1.Pod{}, wholeNamespace, builder.WithPredicates(relabelled)).
		Complete(p)
}

// Reconcile takes the namespace that the request names.
func (p *Policies) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var policies v1alpha1.OffloadPolicyList
	var pods metav1.PartialObjectMetadataList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	namespace := client.InNamespace(request.Name)
	if err := errors.Join(p.Client.List(ctx, &policies, namespace), p.Client.List(ctx, &pods, namespace)); err != nil {
		return reconcile.Result{}, err
	}

	found := takeSurvey(pods.Items, policies.Items)
	for pod, explanation := range found.stranded {
		p.Events.Event(&corev1.Pod{ObjectMeta: pod.ObjectMeta}, corev1.EventTypeWarning, string(v1alpha1.ReasonNamedMissing),
			explanation+"; the built-in defaults apply until it is created")
	}
	var failures []error
	for workload := range found.bare {
		// A person's policy can have the default's name and a selector for other pods.
		if found.usage[workload.ID()] == nil {
			failures = append(failures, p.createDefault(ctx, request.Name, workload))
		}
	}
	var result reconcile.Result
	for i := range policies.Items {
		policy := &policies.Items[i]
		stored := policy.DeepCopy()
		found.usage[policy.Name].report(policy)
		wait, unneeded := timeToRemoval(policy, p.Grace, time.Now())
		if unneeded && wait <= 0 {
			failures = append(failures, p.remove(ctx, policy))
			continue
		}
		if unneeded && (result.RequeueAfter == 0 || wait < result.RequeueAfter) {
			result.RequeueAfter = wait
		}
		failures = append(failures, p.publish(ctx, stored, policy))
	}
	if err := errors.Join(failures...); err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

func (p *Policies) createDefault(ctx context.Context, namespace string, workload v1alpha1.Workload) error {
	policy := &v1alpha1.OffloadPolicy{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace,
		Name:      workload.ID(),
		Labels:    map[string]string{v1alpha1.LabelManagedBy: v1alpha1.ManagedByOperator},
	}}
	err := p.Client.Create(ctx, policy, client.FieldOwner(v1alpha1.ManagedByOperator))
	if err == nil {
		p.Events.Eventf(policy, corev1.EventTypeNormal, "Created", "made as the default for %s", workload)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return ignoreStale(err)
}

// timeToRemoval says whether a policy is an untouched default that governs nothing, and for how much
// longer it stays.
func timeToRemoval(policy *v1alpha1.OffloadPolicy, grace time.Duration, now time.Time) (wait time.Duration, unneeded bool) {
	switch inUse := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.PolicyInUse); {
	case inUse.Status == metav1.ConditionTrue || !isUntouched(policy):
		return 0, false
	case inUse.Reason == reasonOverridden:
		return 0, true
	default:
		return inUse.LastTransitionTime.Add(grace).Sub(now), true
	}
}

// isUntouched goes by the API server's record of who wrote each field. The label alone would also be
// on a default that someone has exported, changed and created again.
func isUntouched(policy *v1alpha1.OffloadPolicy) bool {
	bySomeoneElse := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && entry.Manager != v1alpha1.ManagedByOperator
	}
	return policy.Labels[v1alpha1.LabelManagedBy] == v1alpha1.ManagedByOperator && policy.Generation == 1 &&
		len(policy.ManagedFields) > 0 && !slices.ContainsFunc(policy.ManagedFields, bySomeoneElse)
}

// remove fails as stale if someone has edited the policy since it was read.
func (p *Policies) remove(ctx context.Context, policy *v1alpha1.OffloadPolicy) error {
	err := p.Client.Delete(ctx, policy, client.Preconditions{ResourceVersion: &policy.ResourceVersion})
	if err == nil {
		log.FromContext(ctx).Info("removed an unused default", "policy", client.ObjectKeyFromObject(policy))
	}
	return ignoreStale(err)
}

// publish stores a changed status, and raises an event for each problem that is new in it.
func (p *Policies) publish(ctx context.Context, stored, policy *v1alpha1.OffloadPolicy) error {
	if equality.Semantic.DeepEqual(stored.Status, policy.Status) {
		return nil
	}
	if err := p.Client.Status().Update(ctx, policy); err != nil {
		return ignoreStale(err)
	}
	for kind, bad := range map[string]metav1.ConditionStatus{v1alpha1.PolicyAccepted: metav1.ConditionFalse, v1alpha1.PolicyConflicted: metav1.ConditionTrue} {
		was, is := meta.FindStatusCondition(stored.Status.Conditions, kind), meta.FindStatusCondition(policy.Status.Conditions, kind)
		if is.Status == bad && (was == nil || was.Message != is.Message) {
			p.Events.Event(policy, corev1.EventTypeWarning, is.Reason, is.Message)
		}
	}
	return nil
}

// ignoreStale drops the errors that mean the cache is behind, as catching up starts another pass.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
