// Package inject reads what a pod asks of memlane and changes the pod to match. It needs no cluster,
// so the webhook and `memlane check` reach the same verdict.
package inject

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"memlane.io/memlane/operator/api/typed"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// Reason is a stable name for why a pod is injected or not.
type Reason string

// The reasons to inject a pod, and then those not to.
const (
	ByPod        Reason = "EnabledOnPod"
	ByServe      Reason = "Serves"
	ByPreload    Reason = "Preloads"
	ByNamespace  Reason = "EnabledOnNamespace"
	BySlot       Reason = "RequestsSlot"
	OptedOut     Reason = "DisabledOnPod"
	NotRequested Reason = "NotRequested"
)

// Intent is what a pod asks for.
type Intent struct {
	Reason Reason
	// Containers get a slot each.
	Containers []string
	Serves     []string
	// Colocate is nil unless the pod wants a service's node.
	Colocate         *v1alpha1.Service
	ColocateRequired bool
	// Queue is the resource of the DSA queue that each container must have, if any.
	Queue corev1.ResourceName
	// Preload is whether each container gets the preload library.
	Preload bool
}

// Injects reports whether the pod is to use memlane.
func (i Intent) Injects() bool { return i.Reason != OptedOut && i.Reason != NotRequested }

// Annotations are the keys that a pod's author may write.
var Annotations = []string{
	v1alpha1.AnnotationInject, v1alpha1.AnnotationServe, v1alpha1.AnnotationContainers, v1alpha1.AnnotationColocate,
	v1alpha1.AnnotationColocateMode, v1alpha1.AnnotationDSA, v1alpha1.AnnotationPreload, v1alpha1.AnnotationPolicy,
}

// Read gives a pod's intent, or every mistake in it, one a line, each with its remedy.
func Read(pod *corev1.Pod, namespaceLabels map[string]string) (Intent, error) {
	r := reader{pod: pod}
	preload := r.choice(v1alpha1.AnnotationPreload, pod.Annotations, enabled, disabled) == enabled
	intent := Intent{Reason: r.reason(namespaceLabels, preload)}
	if intent.Reason == OptedOut {
		return intent, nil
	}
	intent.Preload = preload
	r.checkKeys()
	r.checkServices()
	r.note(CheckPolicyName(pod))
	intent.Serves = v1alpha1.ServicesOf(pod)
	intent.Containers = r.containers(intent.Reason)
	intent.Colocate, intent.ColocateRequired = r.colocation()
	switch r.choice(v1alpha1.AnnotationDSA, pod.Annotations, "auto", "shared", "dedicated") {
	case "shared":
		intent.Queue = v1alpha1.ResourceDSAShared
	case "dedicated":
		intent.Queue = v1alpha1.ResourceDSADedicated
	}
	return intent, errors.Join(r.mistakes...)
}

// CheckPolicyName refuses a name that no policy could have.
func CheckPolicyName(pod *corev1.Pod) error {
	if name := v1alpha1.NamedPolicy(pod); name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%s: %q cannot be a policy's name; give one OffloadPolicy of the pod's own namespace", v1alpha1.AnnotationPolicy, name)
	}
	return nil
}

const (
	enabled  = "enabled"
	disabled = "disabled"
)

var synonyms = map[string]string{"true": enabled, "false": disabled}

// reader goes on after a mistake, so that one attempt shows them all.
type reader struct {
	pod      *corev1.Pod
	mistakes []error
}

func (r *reader) note(err error) { r.mistakes = append(r.mistakes, err) }

func (r *reader) refuse(format string, args ...any) { r.note(fmt.Errorf(format, args...)) }

// choice is one of valid, or empty if the key is absent or mistyped.
func (r *reader) choice(key string, values map[string]string, valid ...string) string {
	text, present := values[key]
	word := strings.ToLower(strings.TrimSpace(text))
	for _, value := range valid {
		if value == word || value == synonyms[word] {
			return value
		}
	}
	if present {
		r.refuse("%s: %q is not valid; use %s", key, text, oneOf(valid))
	}
	return ""
}

// reason lets the pod's annotation come before its label, and both before the namespace.
func (r *reader) reason(namespaceLabels map[string]string, preload bool) Reason {
	own := r.pod.Labels
	if _, annotated := r.pod.Annotations[v1alpha1.AnnotationInject]; annotated {
		own = r.pod.Annotations
	}
	setting := r.choice(v1alpha1.AnnotationInject, own, enabled, disabled)
	_, serves := r.pod.Annotations[v1alpha1.AnnotationServe]
	hasSlot := slices.ContainsFunc(allContainers(r.pod), HasSlot)
	switch {
	case setting == enabled:
		return ByPod
	case setting == disabled && hasSlot:
		return BySlot
	case setting == disabled:
		return OptedOut
	case serves:
		return ByServe
	case preload:
		return ByPreload
	}
	var namespace reader
	setting = namespace.choice(v1alpha1.AnnotationInject, namespaceLabels, enabled, disabled)
	switch err := errors.Join(namespace.mistakes...); {
	case setting == enabled:
		return ByNamespace
	case hasSlot:
		return BySlot
	case err != nil:
		r.refuse("the label of the namespace %s, %w", r.pod.Namespace, err)
	}
	return NotRequested
}

func (r *reader) checkKeys() {
	for _, key := range slices.Sorted(maps.Keys(r.pod.Annotations)) {
		if isOurs(key) && key != v1alpha1.AnnotationWorkload && !slices.Contains(Annotations, key) {
			r.refuse("%s is not one of memlane's annotations%s; use %s", key, typed.Suggestion(key, Annotations), oneOf(Annotations))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.pod.Labels)) {
		switch {
		case !isOurs(key), key == v1alpha1.AnnotationInject, key == v1alpha1.LabelInjected:
		case slices.Contains(Annotations, key):
			r.refuse("%s is among the labels; move it to the annotations", key)
		default:
			r.refuse("%s is not one of memlane's labels; use %s", key, v1alpha1.AnnotationInject)
		}
	}
}

// isOurs ignores case, as the API server does when it validates an annotation's key.
func isOurs(key string) bool { return strings.HasPrefix(strings.ToLower(key), v1alpha1.Prefix) }

// list is the entries of an annotation, which must have some if it is there.
func (r *reader) list(key, noun string) []string {
	text, present := r.pod.Annotations[key]
	entries := v1alpha1.SplitList(text)
	if present && len(entries) == 0 {
		r.refuse("%s is empty; name a %s, or remove the annotation", key, noun)
	}
	return entries
}

func (r *reader) checkServices() {
	for _, entry := range r.list(v1alpha1.AnnotationServe, "service") {
		if service, err := v1alpha1.ParseService(entry, r.pod.Namespace); err != nil {
			r.refuse("%s: %w", v1alpha1.AnnotationServe, err)
		} else if service.Namespace != r.pod.Namespace {
			r.refuse("%s: a pod of the namespace %s cannot serve %s; write %s", v1alpha1.AnnotationServe, r.pod.Namespace, service, service.Name)
		}
	}
}

func (r *reader) colocation() (target *v1alpha1.Service, required bool) {
	mode := r.choice(v1alpha1.AnnotationColocateMode, r.pod.Annotations, "preferred", "required")
	entries := r.list(v1alpha1.AnnotationColocate, "service")
	if len(entries) == 0 {
		if mode == "required" {
			r.refuse("%s is required, but no service is given; name one in %s", v1alpha1.AnnotationColocateMode, v1alpha1.AnnotationColocate)
		}
		return nil, false
	}
	if len(entries) > 1 {
		r.refuse("%s names %d services; give one", v1alpha1.AnnotationColocate, len(entries))
	}
	service, err := v1alpha1.ParseService(entries[0], r.pod.Namespace)
	if err != nil {
		r.refuse("%s: %w", v1alpha1.AnnotationColocate, err)
	}
	return &service, mode == "required"
}

func oneOf(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
