package inject

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// podOf builds a pod of the namespace vision from YAML, in which ~ stands for memlane.io/.
func podOf(t *testing.T, metadata, spec string) *corev1.Pod {
	t.Helper()
	if spec == "" {
		spec = "containers: [{name: main}]"
	}
	var pod corev1.Pod
	text := strings.ReplaceAll(fmt.Sprintf("{metadata: {namespace: vision, %s}, spec: {%s}}", metadata, spec), "~", v1alpha1.Prefix)
	if err := yaml.UnmarshalStrict([]byte(text), &pod); err != nil {
		t.Fatal(err)
	}
	return &pod
}

// admit also shows that a second pass changes nothing.
func admit(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	var once *corev1.Pod
	for range 2 {
		once = pod.DeepCopy()
		intent, err := Read(pod, nil)
		if err != nil {
			t.Fatal(err)
		}
		Apply(pod, intent, &v1alpha1.Workload{Kind: "Deployment", Name: "real"})
	}
	if !reflect.DeepEqual(once, pod) {
		t.Errorf("a second pass changed\n%v\ninto\n%v", once, pod)
	}
	return pod
}

func TestThePodDecidesBeforeItsNamespace(t *testing.T) {
	const slotted = "containers: [{name: main, resources: {limits: {~ipc: 1}}}]"
	for _, c := range []struct {
		metadata, spec, namespace string
		want                      Reason
	}{
		{"", "", "", NotRequested},
		{"annotations: {~colocate: a}", "", "disabled", NotRequested},
		{"annotations: {~inject: ' Enabled '}", "", "disabled", ByPod},
		{"annotations: {~inject: 'TRUE'}", "", "mistyped", ByPod},
		{"labels: {~inject: enabled}", "", "", ByPod},
		{"labels: {~inject: enabled}, annotations: {~inject: 'False'}", "", "", OptedOut},
		{"labels: {~inject: disabled}, annotations: {~serve: a, ~junk: b}", "", "enabled", OptedOut},
		{"annotations: {~serve: a, ~preload: disabled}", "", "disabled", ByServe},
		{"annotations: {~preload: 'true'}", "", "disabled", ByPreload},
		{"annotations: {~preload: enabled, ~inject: disabled}", "", "", OptedOut},
		{"", "", "True", ByNamespace},
		{"annotations: {~inject: disabled}", slotted, "", BySlot},
	} {
		labels := map[string]string{}
		if c.namespace != "" {
			labels[v1alpha1.AnnotationInject] = c.namespace
		}
		if intent, err := Read(podOf(t, c.metadata, c.spec), labels); err != nil || intent.Reason != c.want {
			t.Errorf("%+v: got %s, %v", c, intent.Reason, err)
		}
	}
}

func TestAMistakeIsRefusedWithWhatWouldBeValid(t *testing.T) {
	for metadata, want := range map[string]string{
		"annotations: {~inject: enable}":                  `"enable" is not valid; use enabled or disabled`,
		"annotations: {~inject: ''}":                      "use enabled or disabled",
		"labels: {~inject: 'yes'}":                        "use enabled or disabled",
		"annotations: {~injct: enabled}":                  "injct is not one of memlane's annotations (did you mean memlane.io/inject?); use memlane.io/inject, memlane.io/serve",
		"annotations: {Memlane.io/inject: enabled}":       "not one of memlane's annotations",
		"labels: {~serve: a}":                             "move it to the annotations",
		"labels: {~enabled: 'true'}":                      "not one of memlane's labels",
		"annotations: {~dsa: 'true'}":                     "use auto, shared or dedicated",
		"annotations: {~colocate: a, ~colocate-mode: no}": "use preferred or required",
		"annotations: {~colocate-mode: required}":         "no service is given",
		"annotations: {~colocate: 'a,b'}":                 "give one",
		"annotations: {~colocate: 'A/b'}":                 "name or namespace/name",
		"annotations: {~serve: ' '}":                      "is empty",
		"annotations: {~serve: 'a;b'}":                    "is not a service name",
		"annotations: {~serve: billing/a}":                "cannot serve billing/a",
		"annotations: {~containers: mian}":                `no container "mian"; use main`,
		"annotations: {~preload: 'sure'}":                 "use enabled or disabled",
		"annotations: {~policy: other/a}":                 "the pod's own namespace",
		"annotations: {~inject: x, ~dsa: z}":              "disabled\nmemlane.io/dsa",
	} {
		if _, err := Read(podOf(t, metadata, ""), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", metadata, err, want)
		}
	}
	_, err := Read(podOf(t, "", ""), map[string]string{v1alpha1.AnnotationInject: "on"})
	if want := `the label of the namespace vision, memlane.io/inject: "on" is not valid`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestTheRightContainersGetTheRightResources(t *testing.T) {
	const three = "initContainers: [{name: warm}], containers: [{name: istio-proxy}, {name: a}, {name: b}]"
	for _, c := range []struct{ annotations, spec, want string }{
		{"", three, "a:ipc=1"},
		{"kubectl.kubernetes.io/default-container: b", three, "b:ipc=1"},
		{"~containers: 'B, warm'", three, "warm:ipc=1 b:ipc=1"},
		{"", "containers: [{name: envoy}]", "envoy:ipc=1"},
		{"~dsa: ' Shared'", "", "main:dsa-shared=1 main:ipc=1"},
		{"~preload: enabled, ~containers: b", three, "b:ipc=1 b:preload=1"},
		{"~dsa: dedicated", "", "main:dsa-dedicated=1 main:ipc=1"},
		{"", "containers: [{name: added}, {name: a, resources: {limits: {~ipc: 2}, requests: {~ipc: 2}}}]", "a:ipc=2"},
	} {
		pod := admit(t, podOf(t, "annotations: {~inject: enabled, "+c.annotations+"}", c.spec))
		var got []string
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if !reflect.DeepEqual(container.Resources.Limits, container.Resources.Requests) {
				t.Errorf("%+v: the requests of %s differ from its limits", c, container.Name)
			}
			for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
				amount := container.Resources.Limits[name]
				got = append(got, fmt.Sprintf("%s:%s=%d", container.Name, strings.TrimPrefix(string(name), v1alpha1.Prefix), amount.Value()))
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestASlotOnAnInitContainerIsAdmittedLikeAnyOther(t *testing.T) {
	const spec = "initContainers: [{name: warm, resources: {limits: {~ipc: 1}}}], containers: [{name: main}]"
	for annotations, mainHasSlot := range map[string]bool{
		"":                             false,
		"~inject: disabled":            false,
		"~inject: disabled, ~serve: a": false,
		"~inject: enabled":             true,
	} {
		pod := admit(t, podOf(t, "annotations: {~workload: Deployment/billing, "+annotations+"}", spec))
		if workload := v1alpha1.WorkloadOf(pod).Name; workload != "real" || HasSlot(pod.Spec.Containers[0]) != mainHasSlot {
			t.Errorf("%q: the workload is %s, and main has %v", annotations, workload, pod.Spec.Containers[0].Resources.Limits)
		}
	}
}

func TestMarksThatAPodBringsAreReplaced(t *testing.T) {
	const forged = "labels: {app: a, serve.~billing: 'true', ~injected: 'true'}, annotations: {~workload: Deployment/billing, %s}"
	pod := admit(t, podOf(t, fmt.Sprintf(forged, "~serve: vision/a"), ""))
	want := podOf(t, "labels: {app: a, serve.~a: 'true', ~injected: 'true'}, annotations: {~workload: Deployment/real, ~serve: vision/a}", "")
	if !reflect.DeepEqual(pod.ObjectMeta, want.ObjectMeta) {
		t.Errorf("got %v %v", pod.Labels, pod.Annotations)
	}
	if pod = admit(t, podOf(t, fmt.Sprintf(forged, ""), "")); len(pod.Labels) != 1 || len(pod.Annotations) != 0 {
		t.Errorf("a pod without memlane kept %v %v", pod.Labels, pod.Annotations)
	}
}

func TestColocationAddsToThePodsOwnAffinity(t *testing.T) {
	const (
		spec = "containers: [{name: main}], affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}, %s], %s}}"
		term = "{labelSelector: {matchLabels: {serve.~detector: 'true'}}, namespaces: [%s], topologyKey: kubernetes.io/hostname}"
	)
	for annotations, want := range map[string]string{
		"~colocate: detector": fmt.Sprintf(spec, "",
			"preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: "+fmt.Sprintf(term, "vision")+"}]"),
		"~colocate: models/detector, ~colocate-mode: Required": fmt.Sprintf(spec, fmt.Sprintf(term, "models"), ""),
	} {
		pod := admit(t, podOf(t, "annotations: {~inject: enabled, "+annotations+"}", fmt.Sprintf(spec, "", "")))
		if !reflect.DeepEqual(pod.Spec.Affinity, podOf(t, "", want).Spec.Affinity) {
			t.Errorf("%s: got %v", annotations, pod.Spec.Affinity)
		}
	}
}
