package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// Nodes removes an OffloadNode whose node is gone, so that no caller is told of replicas there.
type Nodes struct {
	// API must not be a cache, which might not have heard of a new node yet.
	API client.Client
}

// Register adds the controller to a manager.
func (n *Nodes) Register(m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named("nodes").
		For(&v1alpha1.OffloadNode{}, builder.OnlyMetadata).
		WatchesMetadata(&corev1.Node{}, &handler.EnqueueRequestForObject{}).
		WithEventFilter(predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}).
		Complete(n)
}

// Reconcile takes the node that the request names.
func (n *Nodes) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var node metav1.PartialObjectMetadata
	node.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
	if err := n.API.Get(ctx, request.NamespacedName, &node); !apierrors.IsNotFound(err) {
		return reconcile.Result{}, err
	}
	report := &v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: request.Name}}
	return reconcile.Result{}, client.IgnoreNotFound(n.API.Delete(ctx, report))
}
