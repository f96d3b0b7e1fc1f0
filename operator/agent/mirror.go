package agent

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// mirror keeps a copy of the objects that options select, and nudges changed when it changes.
func mirror(ctx context.Context, api client.WithWatch, object client.Object, list client.ObjectList,
	changed chan<- struct{}, options ...client.ListOption,
) (cache.Store, cache.InformerSynced) {
	with := func(raw metav1.ListOptions) []client.ListOption {
		return append([]client.ListOption{&client.ListOptions{Raw: &raw}}, options...)
	}
	empty := func() client.ObjectList { return list.DeepCopyObject().(client.ObjectList) }
	onChange := func(any) { nudge(changed) }
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: object,
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
				items := empty()
				return items, untilReached(ctx, func() error { return api.List(ctx, items, with(raw)...) })
			},
			WatchFuncWithContext: func(ctx context.Context, raw metav1.ListOptions) (events watch.Interface, err error) {
				err = untilReached(ctx, func() error {
					events, err = api.Watch(ctx, empty(), with(raw)...)
					return err
				})
				return events, err
			},
		},
		Transform: essence,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: onChange, DeleteFunc: onChange, UpdateFunc: func(old, item any) {
			if !sameButForHeartbeat(old, item) {
				nudge(changed)
			}
		}},
	})
	go controller.RunWithContext(ctx)
	return store, controller.HasSynced
}

func nudge(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func sameButForHeartbeat(old, item any) bool {
	if node, isNode := item.(*v1alpha1.OffloadNode); isNode {
		was := old.(*v1alpha1.OffloadNode).Status
		return was.GatewayAddress == node.Status.GatewayAddress && slices.Equal(was.Services, node.Status.Services)
	}
	return equality.Semantic.DeepEqual(old, item)
}

// untilReached repeats a request until the API server answers it. An informer would back off to a
// minute, and a policy edited just after an outage would wait that long. What the server does
// answer, such as that it is overloaded, is left to that back-off.
func untilReached(ctx context.Context, request func() error) error {
	for attempt := 0; ; attempt++ {
		var answered apierrors.APIStatus
		err := request()
		if err == nil || errors.As(err, &answered) || !pause(ctx, time.Second) {
			return err
		}
		if attempt == 0 {
			slog.Warn("cannot reach the API server; running on what it last said", "error", err)
		}
	}
}

func itemsOf[T any](store cache.Store) []*T {
	var items []*T
	for _, item := range store.List() {
		items = append(items, item.(*T))
	}
	return items
}

// essence strips an object of what decides nothing. Every agent holds every policy and node, and
// most of their changes, which are to status, then wake nothing.
func essence(item any) (any, error) {
	switch object := item.(type) {
	case *corev1.Pod:
		var status corev1.PodStatus
		if hasFinished(object) {
			status.Phase = object.Status.Phase
		}
		object.ResourceVersion, object.ManagedFields, object.Status = "", nil, status
	case *v1alpha1.OffloadPolicy:
		*object = v1alpha1.OffloadPolicy{Spec: object.Spec, Status: tuningInForce(object), ObjectMeta: metav1.ObjectMeta{
			Namespace: object.Namespace, Name: object.Name, CreationTimestamp: object.CreationTimestamp,
		}}
	case *v1alpha1.OffloadNode:
		object.ManagedFields = nil
		object.Status = v1alpha1.OffloadNodeStatus{
			HeartbeatTime: object.Status.HeartbeatTime, GatewayAddress: object.Status.GatewayAddress, Services: object.Status.Services,
		}
	}
	return item, nil
}
