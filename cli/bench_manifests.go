package cli

import (
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	benchControlPort = 7070
	// benchRunLabel has the run's name, on everything that the run creates.
	benchRunLabel = "bench." + v1alpha1.Prefix + "run"
	// benchPodLife ends the pods of a command that was killed before it could remove them.
	benchPodLife = 24 * time.Hour
	// benchEntry joins the two streams. Apart, a log can have a line of one in the middle of the other's.
	benchEntry = `import os, sys; os.dup2(1, 2); os.execv(sys.executable, [sys.executable, "-m", "memlane_bench", *sys.argv[1:]])`
)

func (r *clusterRun) metadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name, Labels: map[string]string{"app.kubernetes.io/name": "memlane-bench", benchRunLabel: r.name}}
}

// policy keeps the tuner, and the namespace's own policies, from changing what is measured.
func (r *clusterRun) policy() *v1alpha1.OffloadPolicy {
	return &v1alpha1.OffloadPolicy{ObjectMeta: r.metadata(r.name), Spec: v1alpha1.OffloadPolicySpec{
		Remote: "never", Autotune: v1alpha1.Autotune{Mode: "off"},
		// One pod holds the requests of every client.
		Memory: v1alpha1.Memory{Quota: ptr.To[v1alpha1.Scalar]("8Gi")},
	}}
}

// pod passes Pod Security `restricted`.
func (r *clusterRun) pod(role string, annotations map[string]string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: r.metadata(r.name + "-" + role), Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		ActiveDeadlineSeconds:         ptr.To(int64(benchPodLife.Seconds())),
		TerminationGracePeriodSeconds: ptr.To[int64](1),
		AutomountServiceAccountToken:  ptr.To(false),
		EnableServiceLinks:            ptr.To(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: ptr.To(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		Containers: []corev1.Container{{
			Name: role, Image: r.image, Command: []string{"python", "-c", benchEntry},
			Env:                      append([]corev1.EnvVar{{Name: "MEMLANE_BENCH_TOKEN", Value: r.token}, {Name: "HOME", Value: "/tmp"}}, r.env...),
			VolumeMounts:             []corev1.VolumeMount{{Name: "tmp", MountPath: "/tmp"}},
			Resources:                corev1.ResourceRequirements{Limits: maps.Clone(r.limits)},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: ptr.To(false), ReadOnlyRootFilesystem: ptr.To(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}}
	pod.Annotations = annotations
	// A mesh's proxy would slow gRPC, and keep the pod from ending.
	maps.Copy(annotations, map[string]string{v1alpha1.AnnotationPolicy: r.name, "linkerd.io/inject": "disabled"})
	pod.Labels["sidecar.istio.io/inject"] = "false"
	for _, name := range r.pullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	for _, key := range r.tolerated {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return pod
}

func (r *clusterRun) serverPod() *corev1.Pod {
	pod := r.pod("server", map[string]string{v1alpha1.AnnotationServe: r.name})
	container := &pod.Spec.Containers[0]
	// The pod's own address is right for IPv4 and IPv6 alike.
	container.Env = append(container.Env, corev1.EnvVar{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}})
	container.Args = []string{"serve", "--host=$(POD_IP)", fmt.Sprint("--port=", benchControlPort), "--service=" + r.name}
	// Unlike a readiness probe, it has stopped by the time that anything is measured.
	container.StartupProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(benchControlPort)}}, PeriodSeconds: 1, FailureThreshold: 600,
	}
	if r.node != "" {
		// Not nodeName, which would pass by the scheduler and so not wait for a free slot.
		named := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{r.node}}
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{named}}},
		}}}
	}
	return pod
}

func (r *clusterRun) clientPod(args []string) *corev1.Pod {
	pod := r.pod("client", map[string]string{
		v1alpha1.AnnotationInject: "enabled", v1alpha1.AnnotationColocate: r.name, v1alpha1.AnnotationColocateMode: "required",
	})
	container := &pod.Spec.Containers[0]
	for _, arg := range args {
		container.Args = append(container.Args, unexpanded(arg))
	}
	// Only the server computes on a device.
	maps.DeleteFunc(container.Resources.Limits, func(name corev1.ResourceName, _ resource.Quantity) bool { return strings.Contains(string(name), "/") })
	return pod
}

// unexpanded keeps the kubelet from replacing $(NAME).
func unexpanded(text string) string { return strings.ReplaceAll(text, "$", "$$") }
