package harness

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Namespace belongs to one test, and enforces the restricted Pod Security Standard.
type Namespace struct {
	Name string
	c    *Cluster
}

// Namespace makes a namespace, and deletes it when the test ends.
func (c *Cluster) Namespace() *Namespace {
	c.t.Helper()
	ctx := context.Background()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		GenerateName: "e2e-",
		Labels:       map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	c.Must(c.Create(ctx, namespace))
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.describe(namespace.Name)
			c.describe(System)
		}
		// The namespace's controller would take seconds to begin.
		inside := client.InNamespace(namespace.Name)
		c.Must(errors.Join(c.Delete(ctx, namespace), c.DeleteAllOf(ctx, &appsv1.Deployment{}, inside), c.DeleteAllOf(ctx, &corev1.Pod{}, inside)))
	})
	c.Eventually("the default service account", func() error {
		return c.Get(ctx, client.ObjectKey{Namespace: namespace.Name, Name: "default"}, &corev1.ServiceAccount{})
	})
	return &Namespace{namespace.Name, c}
}

// For returns the same namespace for use in a subtest.
func (n *Namespace) For(t testing.TB) *Namespace {
	return &Namespace{n.Name, &Cluster{n.c.connection, t}}
}

// Spec describes a pod with one container of the Python image. It gets the label app=Name.
type Spec struct {
	Name string
	// Node is where it must run, if not empty.
	Node        string
	Annotations map[string]string
	// UID defaults to 1000.
	UID int64
	// Program is a file in e2e/programs, and its arguments. Without one the pod idles.
	Program []string
}

// Client describes an idle pod that has memlane, to run Python in.
func Client(name, node string) Spec {
	return Spec{Name: name, Node: node, Annotations: map[string]string{"memlane.io/inject": "enabled"}}
}

// Server describes a pod that serves its own name with e2e/programs/server.py.
func Server(name, node string) Spec {
	return Spec{
		Name: name, Node: node, UID: 2000, Program: []string{"server.py", name},
		Annotations: map[string]string{"memlane.io/serve": name},
	}
}

// With returns the same pod with one more annotation.
func (s Spec) With(annotation, value string) Spec {
	annotations := map[string]string{}
	maps.Copy(annotations, s.Annotations)
	annotations[annotation] = value
	s.Annotations = annotations
	return s
}

// Build returns a pod that passes `restricted`, without creating it.
func (n *Namespace) Build(spec Spec) *corev1.Pod {
	n.c.t.Helper()
	if spec.UID == 0 {
		spec.UID = 1000
	}
	if spec.Program == nil {
		spec.Program = []string{"idle.py"}
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: n.Name, Name: spec.Name, Annotations: maps.Clone(spec.Annotations),
			Labels: map[string]string{"app": spec.Name, "app.kubernetes.io/name": spec.Name},
		},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken:  ptr.To(false),
			TerminationGracePeriodSeconds: ptr.To[int64](5),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: ptr.To(true), RunAsUser: &spec.UID, RunAsGroup: &spec.UID,
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:    "main",
				Image:   n.c.Image("memlane-python"),
				Command: append([]string{"python", "-c", n.c.program(spec.Program[0])}, spec.Program[1:]...),
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: ptr.To(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
	// Not nodeName, which would pass by the scheduler and so not wait for a free slot.
	if spec.Node != "" {
		var node corev1.Node
		n.c.Must(n.c.Get(context.Background(), client.ObjectKey{Name: spec.Node}, &node))
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node.Labels[corev1.LabelHostname]}
	}
	return pod
}

func (c *Cluster) program(name string) string {
	c.t.Helper()
	source, err := os.ReadFile(c.Path("e2e/programs/" + name))
	c.Must(err)
	return string(source)
}

// Create creates a pod and does not wait for it.
func (n *Namespace) Create(spec Spec) *Pod {
	n.c.t.Helper()
	pod := n.Build(spec)
	n.c.Must(n.c.Create(context.Background(), pod))
	return &Pod{pod, n.c}
}

// Start creates a pod and waits until it runs.
func (n *Namespace) Start(spec Spec) *Pod {
	n.c.t.Helper()
	return n.Create(spec).Await()
}

// Pods returns the namespace's ready pods that have the label app=name.
func (n *Namespace) Pods(app string) []*Pod {
	n.c.t.Helper()
	var list corev1.PodList
	n.c.Must(n.c.List(context.Background(), &list, client.InNamespace(n.Name), client.MatchingLabels{"app": app}))
	var pods []*Pod
	for _, pod := range list.Items {
		if isReady(&pod) {
			pods = append(pods, &Pod{&pod, n.c})
		}
	}
	return pods
}

// Pod is a pod as it was last read.
type Pod struct {
	*corev1.Pod
	c *Cluster
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}

// Refresh reads the pod again.
func (p *Pod) Refresh() error {
	return p.c.Get(context.Background(), client.ObjectKeyFromObject(p.Pod), p.Pod)
}

// Await waits until the pod is ready.
func (p *Pod) Await() *Pod {
	p.c.t.Helper()
	p.c.Eventually(p.Name+" to be ready", func() error {
		err := p.Refresh()
		return errors.Join(err, Expect(isReady(p.Pod), "it is %s %s", p.Status.Phase, p.Status.Message))
	})
	return p
}

// Admitted waits for the kubelet's verdict. A kubelet that has just restarted rejects pods that ask for
// a device until its plugin has registered again.
func (p *Pod) Admitted() error {
	p.c.t.Helper()
	p.c.Eventually(p.Name+" to start", func() error {
		err := p.Refresh()
		return errors.Join(err, Expect(p.Status.Phase != corev1.PodPending, "it is pending"))
	})
	return Expect(p.Status.Phase == corev1.PodRunning, "%s is %s: %s", p.Name, p.Status.Phase, p.Status.Message)
}

// Delete deletes the pod and waits until it has gone.
func (p *Pod) Delete() {
	p.c.t.Helper()
	p.c.Must(p.c.Delete(context.Background(), p.Pod))
	p.AwaitGone()
}

// AwaitGone waits until the pod no longer exists.
func (p *Pod) AwaitGone() {
	p.c.t.Helper()
	p.c.Eventually(p.Name+" to go", func() error {
		if err := p.Refresh(); err != nil {
			return client.IgnoreNotFound(err)
		}
		return errors.New("it is still there")
	})
}

// Logs returns what the pod has printed.
func (p *Pod) Logs() (string, error) {
	return p.c.Try("kubectl", "logs", "--namespace", p.Namespace, p.Name)
}
