package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// A node that has missed this much of its heartbeat is no place to send anyone.
const staleAfter = 3 * time.Minute

// NewClient returns a client that needs no discovery, and so can be made while the API server is down.
func NewClient(config *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), authenticationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Secret"), meta.RESTScopeNamespace)
	mapper.Add(authenticationv1.SchemeGroupVersion.WithKind("TokenReview"), meta.RESTScopeRoot)
	mapper.Add(v1alpha1.GroupVersion.WithKind("OffloadPolicy"), meta.RESTScopeNamespace)
	mapper.Add(v1alpha1.GroupVersion.WithKind("OffloadNode"), meta.RESTScopeRoot)
	return client.NewWithWatch(config, client.Options{Scheme: scheme, Mapper: mapper})
}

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

// followCluster keeps the view up to date until ctx ends.
func (a *Agent) followCluster(ctx context.Context) {
	changed := make(chan struct{}, 1)
	pods, havePods := mirror(ctx, a.api, &corev1.Pod{}, &corev1.PodList{}, changed, client.MatchingFields{"spec.nodeName": a.config.Node})
	policies, havePolicies := mirror(ctx, a.api, &v1alpha1.OffloadPolicy{}, &v1alpha1.OffloadPolicyList{}, changed)
	if !cache.WaitForCacheSync(ctx.Done(), havePods, havePolicies) {
		return
	}
	for {
		var slotted []pod
		for _, p := range itemsOf[corev1.Pod](pods) {
			if hasSlot(p) {
				slotted = append(slotted, listedPod(p))
			}
		}
		// In a fixed order, so that the view's file is written only for a change.
		var all []v1alpha1.OffloadPolicy
		for _, policy := range itemsOf[v1alpha1.OffloadPolicy](policies) {
			all = append(all, *policy)
		}
		slices.SortFunc(all, func(a, b v1alpha1.OffloadPolicy) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
		a.view.replace(slotted, all)
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func listedPod(p *corev1.Pod) pod {
	described := newPod(p.ObjectMeta, cmp.Or(p.Spec.ServiceAccountName, "default"))
	described.Finished = hasFinished(p)
	return described
}

func hasFinished(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

func hasSlot(p *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), func(c corev1.Container) bool {
		slots := c.Resources.Limits[v1alpha1.ResourceIPC]
		return !slots.IsZero()
	})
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

func isOtherLiveNode(node *v1alpha1.OffloadNode, self string, now time.Time) bool {
	return node.Name != self && now.Sub(node.Status.HeartbeatTime.Time) <= staleAfter
}

// remoteServices lists the services that have a replica on a live node other than self.
func remoteServices(nodes []*v1alpha1.OffloadNode, self string, now time.Time) []admin.RemoteService {
	places := map[v1alpha1.Service][]string{}
	for _, node := range nodes {
		if !isOtherLiveNode(node, self, now) {
			continue
		}
		for _, service := range node.Status.Services {
			if name := (v1alpha1.Service{Namespace: service.Namespace, Name: service.Name}); service.Replicas > 0 {
				places[name] = append(places[name], node.Name)
			}
		}
	}
	var services []admin.RemoteService
	for service, names := range places {
		slices.Sort(names)
		services = append(services, admin.RemoteService{Namespace: service.Namespace, Name: service.Name, Nodes: names})
	}
	slices.SortFunc(services, func(a, b admin.RemoteService) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return services
}
