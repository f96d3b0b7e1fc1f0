package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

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
