package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// commonSidecars are helpers that their own injectors may put ahead of the application.
var commonSidecars = []string{
	"istio-proxy", "linkerd-proxy", "envoy", "consul-dataplane", "kuma-sidecar", "queue-proxy", "daprd",
	"vault-agent", "cloud-sql-proxy", "otc-container", "kube-rbac-proxy", "oauth-proxy", "fluent-bit",
}

// HasSlot reports whether a container asks for an IPC slot.
func HasSlot(container corev1.Container) bool {
	_, has := container.Resources.Limits[v1alpha1.ResourceIPC]
	return has
}

func allContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
}

func withSlots(containers []corev1.Container) (names []string) {
	for _, container := range containers {
		if HasSlot(container) {
			names = append(names, container.Name)
		}
	}
	return names
}

// containers are those that the pod names, or else the default. A pod that only requests slots
// gets no more of them.
func (r *reader) containers(reason Reason) []string {
	var names []string
	for _, container := range allContainers(r.pod) {
		names = append(names, container.Name)
	}
	var chosen []string
	for _, entry := range r.list(v1alpha1.AnnotationContainers, "container") {
		if name := strings.ToLower(entry); slices.Contains(names, name) {
			chosen = append(chosen, name)
		} else {
			r.refuse("%s: the pod has no container %q; use %s", v1alpha1.AnnotationContainers, entry, oneOf(names))
		}
	}
	if len(chosen) > 0 {
		return chosen
	}
	if reason == BySlot {
		return withSlots(allContainers(r.pod))
	}
	return defaultContainers(r.pod)
}

// defaultContainers keeps an earlier choice, as another webhook may have added containers since.
func defaultContainers(pod *corev1.Pod) []string {
	if slotted := withSlots(pod.Spec.Containers); len(slotted) > 0 {
		return slotted
	}
	for _, suits := range []func(name string) bool{
		func(name string) bool { return name == pod.Annotations[defaultContainerAnnotation] },
		func(name string) bool { return !slices.Contains(commonSidecars, name) },
		func(string) bool { return true },
	} {
		for _, container := range pod.Spec.Containers {
			if suits(container.Name) {
				return []string{container.Name}
			}
		}
	}
	return nil
}
