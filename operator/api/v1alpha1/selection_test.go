package v1alpha1

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func policy(name string, created int64, selector string) OffloadPolicy {
	p := OffloadPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "vision", Name: name, CreationTimestamp: metav1.NewTime(time.Unix(created, 0))}}
	if selector != "none" {
		p.Spec.Selector, _ = metav1.ParseToLabelSelector(selector)
	}
	return p
}

func TestOnePolicyWinsWhateverTheOrderOfTheList(t *testing.T) {
	fallback, everyPod := policy("deployment-detector", 1, "none"), policy("all", 2, "")
	older, newer, twin := policy("older", 3, "app=detector"), policy("newer", 4, "tier=gpu"), policy("twin", 3, "tier")
	narrow, byName := policy("narrow", 5, "app=detector,tier in (gpu)"), policy("by-name", 6, "none")
	foreign, invalid := policy("narrow", 0, "app=detector"), policy("invalid", 0, "app=detector")
	foreign.Namespace, invalid.Spec.Selector.MatchLabels["not a key"] = "other", ""

	for name, c := range map[string]struct {
		names    string
		policies []OffloadPolicy
		// want is the reason, the winner and the losers. A conflict is marked with !.
		want string
	}{
		"none is for the pod":                {"", []OffloadPolicy{byName, foreign, invalid, policy("x", 0, "app=camera")}, "NoPolicy -"},
		"the default stands in":              {"", []OffloadPolicy{fallback, byName}, "Default deployment-detector"},
		"a selector makes it no default":     {"", []OffloadPolicy{policy("deployment-detector", 1, "app=camera")}, "NoPolicy -"},
		"any selector beats the default":     {"", []OffloadPolicy{fallback, everyPod}, "Selected all deployment-detector"},
		"more requirements beat age":         {"", []OffloadPolicy{everyPod, older, narrow}, "Selected narrow older all"},
		"age breaks a tie":                   {"", []OffloadPolicy{newer, older}, "Selected older newer!"},
		"the name breaks a tie of age":       {"", []OffloadPolicy{twin, older}, "Selected older twin!"},
		"a named policy beats all":           {" By-Name ", []OffloadPolicy{byName, narrow, fallback}, "Named by-name narrow deployment-detector"},
		"none stands in for a missing one":   {"gone", []OffloadPolicy{older}, "NamedPolicyMissing - older"},
		"a name stays in its own namespace":  {"narrow", []OffloadPolicy{foreign}, "NamedPolicyMissing -"},
		"a named policy does not lose to it": {"older", []OffloadPolicy{older}, "Named older"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := &metav1.ObjectMeta{
				Namespace: "vision", Labels: map[string]string{"app": "detector", "tier": "gpu"},
				Annotations: map[string]string{AnnotationWorkload: "Deployment/detector", AnnotationPolicy: c.names},
			}
			for range 2 {
				slices.Reverse(c.policies)
				selection := SelectPolicy(pod, c.policies)
				got := []string{string(selection.Reason), "-"}
				if selection.Policy != nil {
					got[1] = selection.Policy.Name
				}
				for _, lost := range selection.Overridden {
					got = append(got, lost.Policy.Name+map[bool]string{true: "!"}[lost.Conflict])
				}
				if strings.Join(got, " ") != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			}
		})
	}
}

func TestAWorkloadIsTheStampOrElseTheOwnerOrElseThePod(t *testing.T) {
	controller := true
	pod := &metav1.ObjectMeta{Name: "a-1-x"}
	got := []string{WorkloadOf(pod).String()}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ConfigMap", Name: "b"}, {Kind: "ReplicaSet", Name: "a-1", Controller: &controller}}
	got = append(got, WorkloadOf(pod).String())
	pod.Annotations = map[string]string{AnnotationWorkload: "Deployment/a"}
	if got = append(got, WorkloadOf(pod).ID()); !slices.Equal(got, []string{"Pod/a-1-x", "ReplicaSet/a-1", "deployment-a"}) {
		t.Errorf("got %q", got)
	}
}

func TestEveryWorkloadHasItsOwnValidID(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{"a.b", "a:b", "a_b", "a-b", "É", strings.Repeat("a", 252) + "b", strings.Repeat("a", 253)} {
		id := Workload{Kind: "Job", Name: name}.ID()
		if problems := validation.IsDNS1123Subdomain(id); len(problems) > 0 || seen[id] {
			t.Errorf("%q gives %q: %v", name, id, problems)
		}
		seen[id] = true
	}
}

func TestAPodServesOnlyValidNamesOfItsOwnNamespace(t *testing.T) {
	pod := &metav1.ObjectMeta{Namespace: "vision", Annotations: map[string]string{
		AnnotationServe: " tracker,vision/detector\ndetector, other/billing, a/b/c, *, /x,",
	}}
	if got := ServicesOf(pod); !slices.Equal(got, []string{"detector", "tracker"}) {
		t.Errorf("got %q", got)
	}
}
