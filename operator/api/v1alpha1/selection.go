package v1alpha1

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// SelectionReason is why a policy governs a pod, or why none does.
type SelectionReason string

// The reasons for a policy, strongest first, and then those for having none.
const (
	ReasonNamed        SelectionReason = "Named"
	ReasonSelected     SelectionReason = "Selected"
	ReasonDefault      SelectionReason = "Default"
	ReasonNamedMissing SelectionReason = "NamedPolicyMissing"
	ReasonNoPolicy     SelectionReason = "NoPolicy"
)

// Selection is the policy that governs a pod.
//
// +kubebuilder:object:generate=false
type Selection struct {
	// Policy is nil when the built-in defaults apply.
	Policy      *OffloadPolicy
	Reason      SelectionReason
	Explanation string
	// Overridden are the other policies that are for this pod, strongest first.
	Overridden []Overridden
}

// Overridden is a policy that lost a pod.
//
// +kubebuilder:object:generate=false
type Overridden struct {
	Policy      *OffloadPolicy
	Explanation string
	// Conflict means that only age or name decided, which its author is unlikely to have meant.
	Conflict bool
}

// SelectPolicy decides which one policy governs a pod; policies are never merged. In order:
//
//  1. The one that the pod names. If that is missing, no other stands in, as it might allow more callers.
//  2. Of those whose selectors match, the one with the most requirements, then the oldest, then the
//     first by name.
//  3. The one without a selector that is named after the pod's workload.
//
// Policies of other namespaces are ignored, and the order of the list does not matter.
func SelectPolicy(pod metav1.Object, policies []OffloadPolicy) Selection {
	name, workload := NamedPolicy(pod), WorkloadOf(pod)
	defaultName := workload.ID()
	var named, fallback *OffloadPolicy
	var candidates []*OffloadPolicy
	for i := range policies {
		switch policy := &policies[i]; {
		case policy.Namespace != pod.GetNamespace():
		case name != "" && policy.Name == name:
			named = policy
		case policy.Spec.Selector == nil && policy.Name == defaultName:
			fallback = policy
		case policy.selects(pod):
			candidates = append(candidates, policy)
		}
	}
	slices.SortFunc(candidates, func(a, b *OffloadPolicy) int {
		return cmp.Or(b.specificity()-a.specificity(), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if fallback != nil {
		candidates = append(candidates, fallback)
	}

	var selection Selection
	switch {
	case named != nil:
		selection = Selection{Policy: named, Reason: ReasonNamed, Explanation: "the pod names it in " + AnnotationPolicy}
	case name != "":
		selection = Selection{Reason: ReasonNamedMissing, Explanation: fmt.Sprintf("the pod names the policy %q, which does not exist", name)}
	case len(candidates) == 0:
		return Selection{Reason: ReasonNoPolicy, Explanation: "no policy is for this pod"}
	case candidates[0] == fallback:
		return Selection{Policy: fallback, Reason: ReasonDefault, Explanation: "it is the default for " + workload.String()}
	default:
		selection = Selection{Policy: candidates[0], Reason: ReasonSelected, Explanation: "its selector matches the pod's labels"}
		candidates = candidates[1:]
	}
	for _, loser := range candidates {
		selection.Overridden = append(selection.Overridden, selection.defeat(loser))
	}
	return selection
}

// NamedPolicy is the policy that a pod asks for by name, if any.
func NamedPolicy(pod metav1.Object) string {
	return strings.ToLower(strings.TrimSpace(pod.GetAnnotations()[AnnotationPolicy]))
}

func (s Selection) defeat(loser *OffloadPolicy) Overridden {
	lost := Overridden{Policy: loser}
	switch {
	case s.Reason != ReasonSelected:
		lost.Explanation = "the pod names another policy"
	case loser.Spec.Selector == nil:
		lost.Explanation = "a default gives way to any selector"
	case s.Policy.specificity() > loser.specificity():
		lost.Explanation = s.Policy.Name + " has a more specific selector"
	case s.Policy.CreationTimestamp.Before(&loser.CreationTimestamp):
		lost.Explanation, lost.Conflict = s.Policy.Name+" is as specific, and older", true
	default:
		lost.Explanation, lost.Conflict = s.Policy.Name+" is as specific and as old, and first by name", true
	}
	return lost
}

// selects is false without a selector, and for one that is not valid.
func (p *OffloadPolicy) selects(pod metav1.Object) bool {
	selector, err := metav1.LabelSelectorAsSelector(p.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pod.GetLabels()))
}

func (p *OffloadPolicy) specificity() int {
	return len(p.Spec.Selector.MatchLabels) + len(p.Spec.Selector.MatchExpressions)
}
