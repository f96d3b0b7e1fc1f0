// Package webhook admits pods, and keeps the certificates by which the API server trusts it.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/inject"
)

// Pods injects new pods, and guards the annotations of running ones.
type Pods struct {
	// API must not be a cache: a pod can follow its namespace or owner within milliseconds.
	API client.Reader
}

// Handle answers one admission request.
func (p Pods) Handle(ctx context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	pod.Namespace = request.Namespace
	if request.Kind.Kind == "Binding" {
		return p.bind(ctx, pod.ObjectMeta)
	} else if request.Operation == admissionv1.Create {
		return p.create(ctx, &pod)
	}
	var old corev1.Pod
	if err := json.Unmarshal(request.OldObject.Raw, &old); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if err := errors.Join(checkUnchanged(old.Annotations, pod.Annotations), inject.CheckPolicyName(&pod)); err != nil {
		return refusal(err)
	}
	return admission.Allowed("").WithWarnings(p.policyWarnings(ctx, &pod)...)
}

func (p Pods) create(ctx context.Context, pod *corev1.Pod) admission.Response {
	var namespace corev1.Namespace
	if err := p.API.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); err != nil {
		return admission.Errored(http.StatusInternalServerError, fmt.Errorf("cannot read the pod's namespace: %w", err))
	}
	intent, err := inject.Read(pod, namespace.Labels)
	if err != nil {
		return refusal(err)
	}
	owner, err := p.topOwner(ctx, pod)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, fmt.Errorf("cannot follow the pod's owners: %w", err))
	}

	// Comparing with the request's own bytes would remove the fields of a newer Kubernetes.
	before, errBefore := json.Marshal(pod)
	inject.Apply(pod, intent, owner)
	after, errAfter := json.Marshal(pod)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	response := admission.PatchResponseFromRaw(before, after)
	if intent.Reason == inject.NotRequested {
		return response.WithWarnings(fmt.Sprintf("this pod will not use memlane; add the annotation %s: enabled", v1alpha1.AnnotationInject))
	}
	return response.WithWarnings(p.policyWarnings(ctx, pod)...)
}

// bind lets a binding repeat its pod's annotations, as some schedulers do, and change none.
func (p Pods) bind(ctx context.Context, binding metav1.ObjectMeta) admission.Response {
	var pod corev1.Pod
	if err := p.API.Get(ctx, client.ObjectKey{Namespace: binding.Namespace, Name: binding.Name}, &pod); err != nil {
		return admission.Errored(http.StatusInternalServerError, fmt.Errorf("cannot read the binding's pod: %w", err))
	}
	bound := labels.Merge(pod.Annotations, binding.Annotations)
	if err := checkUnchanged(pod.Annotations, bound); err != nil {
		return refusal(err)
	}
	return admission.Allowed("")
}

// refusal puts the mistakes on one line, since most are read in a controller's event.
func refusal(mistakes error) admission.Response {
	return admission.Denied(strings.ReplaceAll(mistakes.Error(), "\n", ". "))
}

// checkUnchanged keeps what the agent reads from a pod equal to what was admitted.
func checkUnchanged(old, current map[string]string) error {
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(current)), slices.Sorted(maps.Keys(old))) {
		was, had := old[key]
		is, has := current[key]
		if strings.HasPrefix(key, v1alpha1.Prefix) && key != v1alpha1.AnnotationPolicy && (was != is || had != has) {
			return fmt.Errorf("%s cannot change on an existing pod, as only %s can; change the pod's template, or create the pod again", key, v1alpha1.AnnotationPolicy)
		}
	}
	return nil
}

// policyWarnings does not refuse, because a policy may be applied just after its workload.
func (p Pods) policyWarnings(ctx context.Context, pod *corev1.Pod) []string {
	key := client.ObjectKey{Namespace: pod.Namespace, Name: v1alpha1.NamedPolicy(pod)}
	if key.Name == "" || !apierrors.IsNotFound(p.API.Get(ctx, key, &v1alpha1.OffloadPolicy{})) {
		return nil
	}
	return []string{fmt.Sprintf("the OffloadPolicy %s does not exist; the built-in defaults apply until it does", key)}
}

// readableOwners are the kinds whose own owners the operator may look up. Any other ends the search.
var readableOwners = []schema.GroupVersionKind{
	{Group: "apps", Version: "v1", Kind: "ReplicaSet"},
	{Group: "apps", Version: "v1", Kind: "Deployment"},
	{Group: "apps", Version: "v1", Kind: "StatefulSet"},
	{Group: "apps", Version: "v1", Kind: "DaemonSet"},
	{Group: "batch", Version: "v1", Kind: "Job"},
	{Group: "batch", Version: "v1", Kind: "CronJob"},
}

// deepestOwner ends the search where owners form a cycle.
const deepestOwner = 8

func (p Pods) topOwner(ctx context.Context, pod *corev1.Pod) (*v1alpha1.Workload, error) {
	var top *v1alpha1.Workload
	reference := metav1.GetControllerOf(pod)
	for depth := 0; reference != nil && depth < deepestOwner; depth++ {
		top = &v1alpha1.Workload{Kind: reference.Kind, Name: reference.Name}
		kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
		if !slices.Contains(readableOwners, kind) {
			break
		}
		var owner metav1.PartialObjectMetadata
		owner.SetGroupVersionKind(kind)
		if err := p.API.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: reference.Name}, &owner); err != nil {
			return top, client.IgnoreNotFound(err)
		}
		if owner.UID != reference.UID {
			break
		}
		reference = metav1.GetControllerOf(&owner)
	}
	return top, nil
}
