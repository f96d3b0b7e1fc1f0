package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
)

// Benchmarks lists runs from the operator's cache, and reads one's results from the API server.
type Benchmarks struct{ Cache, API client.Reader }

// WithoutResults is a cache's transform. It keeps the operator's memory small however many runs are stored.
func WithoutResults(object any) (any, error) {
	if run, isRun := object.(*v1alpha1.BenchmarkRun); isRun {
		run.Spec.Results, run.Annotations, run.ManagedFields = nil, nil, nil
	}
	return object, nil
}

// Runs implements dashboard.Benchmarks.
func (b Benchmarks) Runs(ctx context.Context, namespace string) ([]v1alpha1.BenchmarkRun, error) {
	var list v1alpha1.BenchmarkRunList
	err := b.Cache.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// Run implements dashboard.Benchmarks.
func (b Benchmarks) Run(ctx context.Context, name api.Ref) (*v1alpha1.BenchmarkRun, error) {
	if len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return nil, nil
	}
	var run v1alpha1.BenchmarkRun
	if err := b.API.Get(ctx, client.ObjectKey{Namespace: name.Namespace, Name: name.Name}, &run); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &run, nil
}
