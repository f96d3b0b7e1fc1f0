package inject

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// pairsOf reads key=value;key=value, in which ~ stands for memlane.io/. It leaves out keys that the API server refuses.
func pairsOf(text string) map[string]string {
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(text, ";") {
		key, value, found := strings.Cut(pair, "=")
		key = strings.ReplaceAll(key, "~", v1alpha1.Prefix)
		if found && len(validation.IsQualifiedName(strings.ToLower(key))) == 0 {
			pairs[key] = value
		}
	}
	return pairs
}

// FuzzAnnotations shows that a pod is either refused with a remedy for each mistake, or changed into
// one that the API server takes, and that a second admission leaves as it is.
func FuzzAnnotations(f *testing.F) {
	f.Add("~inject= Enabled ;~dsa=shared;~policy=Fast", "", "")
	f.Add("~serve=a, vision/b\nc;~containers=MAIN setup;~preload=true", "app=a", "~inject=disabled")
	f.Add("~colocate=other/a;~colocate-mode=required;~workload=Job/x", "~injected=true", "~inject=enabled")
	f.Add("kubectl.kubernetes.io/default-container=envoy;~dsa=dedicated", "~inject=true", "")
	f.Add("~server=a;~serve=other/a;~containers=", "~policy=a", "~inject=yes")
	f.Fuzz(func(t *testing.T, annotations, labels, namespaceLabels string) {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "vision", Name: "pod", Annotations: pairsOf(annotations), Labels: pairsOf(labels)},
			Spec: corev1.PodSpec{
				InitContainers: []corev1.Container{{Name: "setup"}},
				Containers:     []corev1.Container{{Name: "envoy"}, {Name: "main"}},
			},
		}
		if id := v1alpha1.WorkloadOf(pod).ID(); len(validation.IsDNS1123Subdomain(id)) > 0 {
			t.Errorf("no policy could be named after the workload %q", id)
		}
		intent, err := Read(pod, pairsOf(namespaceLabels))
		if err != nil {
			for mistake := range strings.Lines(err.Error()) {
				if !strings.Contains(mistake, "; ") {
					t.Errorf("the line %q has no remedy", mistake)
				}
			}
			return
		}
		wasValid := len(metavalidation.ValidateLabels(pod.Labels, nil)) == 0
		Apply(pod, intent, nil)
		if problems := metavalidation.ValidateLabels(pod.Labels, nil); wasValid && len(problems) > 0 {
			t.Errorf("the API server would refuse the labels: %v", problems)
		}
		if intent.Injects() != slices.ContainsFunc(allContainers(pod), HasSlot) {
			t.Errorf("%+v gave the slots %v", intent, withSlots(allContainers(pod)))
		}
		if target := intent.Colocate; target != nil && len(validation.IsDNS1123Label(target.Namespace))+len(validation.IsQualifiedName(target.Label())) > 0 {
			t.Errorf("the API server would refuse an affinity for %q", target)
		}

		once := pod.DeepCopy()
		if intent, err = Read(pod, pairsOf(namespaceLabels)); err != nil {
			t.Fatalf("a second admission refuses it: %v", err)
		}
		if Apply(pod, intent, nil); !reflect.DeepEqual(once, pod) {
			t.Errorf("a second admission changed\n%v\ninto\n%v", once, pod)
		}
	})
}
