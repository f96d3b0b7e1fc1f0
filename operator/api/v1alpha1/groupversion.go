// Package v1alpha1 holds memlane's Kubernetes resources, the names that it gives to annotations,
// labels and devices, and the rules on which the operator, the node agent and the CLI must agree.
//
// +kubebuilder:object:generate=true
// +groupName=memlane.io
package v1alpha1

//go:generate ./generate . ../../../charts/memlane/templates/crds

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API that this package describes.
var GroupVersion = schema.GroupVersion{Group: "memlane.io", Version: "v1alpha1"}

// AddToScheme registers the resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &OffloadPolicy{}, &OffloadPolicyList{}, &OffloadNode{}, &OffloadNodeList{}, &BenchmarkRun{}, &BenchmarkRunList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
