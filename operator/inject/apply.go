package inject

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// Apply changes a pod to match its intent; a second call changes nothing. It adds no volume or
// privilege, so the pod meets whichever Pod Security level it met before. The owner is nil for a pod
// that has none.
func Apply(pod *corev1.Pod, intent Intent, owner *v1alpha1.Workload) {
	// A copy of another pod brings that one's marks along.
	delete(pod.Annotations, v1alpha1.AnnotationWorkload)
	maps.DeleteFunc(pod.Labels, func(key, _ string) bool {
		return key == v1alpha1.LabelInjected || strings.HasPrefix(key, v1alpha1.LabelServePrefix)
	})
	if !intent.Injects() {
		return
	}

	metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelInjected, "true")
	for _, name := range intent.Serves {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.Service{Name: name}.Label(), "true")
	}
	if owner != nil {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationWorkload, owner.String())
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if !slices.Contains(intent.Containers, containers[i].Name) {
				continue
			}
			require(&containers[i].Resources, v1alpha1.ResourceIPC)
			if intent.Queue != "" {
				require(&containers[i].Resources, intent.Queue)
			}
			if intent.Preload {
				require(&containers[i].Resources, v1alpha1.ResourcePreload)
			}
		}
	}
	if intent.Colocate != nil {
		colocate(&pod.Spec, *intent.Colocate, intent.ColocateRequired)
	}
}

// require asks for one of a resource, unless the container asks for some already.
func require(resources *corev1.ResourceRequirements, name corev1.ResourceName) {
	if resources.Limits.Name(name, resource.DecimalSI).Sign() > 0 {
		return
	}
	for _, list := range []*corev1.ResourceList{&resources.Limits, &resources.Requests} {
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		(*list)[name] = resource.MustParse("1")
	}
}

func colocate(spec *corev1.PodSpec, service v1alpha1.Service, required bool) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.PodAffinity == nil {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{}
	}
	affinity := spec.Affinity.PodAffinity
	term := corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{service.Label(): "true"}},
		Namespaces:    []string{service.Namespace},
		TopologyKey:   corev1.LabelHostname,
	}
	if required {
		appendOnce(&affinity.RequiredDuringSchedulingIgnoredDuringExecution, term)
	} else {
		appendOnce(&affinity.PreferredDuringSchedulingIgnoredDuringExecution, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
	}
}

func appendOnce[T any](list *[]T, item T) {
	if !slices.ContainsFunc(*list, func(other T) bool { return equality.Semantic.DeepEqual(other, item) }) {
		*list = append(*list, item)
	}
}
