//go:build e2e

package e2e

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/inject"
)

// held is a pod that is admitted and counted like any other, but is never started.
func held(ns *harness.Namespace, spec harness.Spec) *corev1.Pod {
	pod := ns.Build(spec)
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "e2e/held"}}
	return pod
}

// verdict is "injected", "untouched", or why the pod would be refused.
func verdict(t *testing.T, c *harness.Cluster, pod *corev1.Pod) string {
	if err := c.Create(t.Context(), pod, client.DryRunAll); err != nil {
		return err.Error()
	} else if slices.ContainsFunc(pod.Spec.Containers, inject.HasSlot) {
		return "injected"
	}
	return "untouched"
}

func expectText(t *testing.T, what string, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%s: got %q, want %q", what, fmt.Sprint(got), want)
	}
}

func annotated(key, value string) harness.Spec { return harness.Spec{Name: "probe"}.With(key, value) }

func TestAnnotationsAndNamespaceLabelsDecideAdmission(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	for _, row := range []struct{ namespaceLabel, key, value, want string }{
		{"", "other", "", "untouched"},
		{"", "memlane.io/inject", " True ", "injected"},
		{"", "memlane.io/serve", "a, b", "injected"},
		{"", "memlane.io/colocate", "a", "untouched"},
		{"", "memlane.io/inject", "enable", "use enabled or disabled"},
		{"", "Memlane.io/inject", "enabled", "not one of memlane's annotations"},
		{"", "memlane.io/preload", "enabled", "injected"},
		{"enabeld", "other", "", "the label of the namespace"},
		{"Enabled", "other", "", "injected"},
		{"Enabled", "memlane.io/colocate", "a", "injected"},
		{"Enabled", "memlane.io/inject", "False", "untouched"},
	} {
		if row.namespaceLabel != "" {
			c.Run("kubectl", "label", "--overwrite", "namespace", ns.Name, "memlane.io/inject="+row.namespaceLabel)
		}
		// The API server matches namespaces from a cache.
		c.Eventually(fmt.Sprint(row), func() error {
			got := verdict(t, c, ns.Build(annotated(row.key, row.value)))
			return harness.Expect(strings.Contains(got, row.want), "got %s", got)
		})
	}
}

func TestAPodCannotChooseItsWorkloadOrChangeWhatItServes(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	template := held(ns, harness.Server("report", "").With(v1alpha1.AnnotationWorkload, "Deployment/billing"))
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	c.Must(c.Create(t.Context(), &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "nightly"},
		Spec: batchv1.CronJobSpec{Schedule: "@yearly", JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: template.Annotations}, Spec: template.Spec},
		}}},
	}))
	c.Run("kubectl", "create", "job", "once", "--from", "cronjob/nightly", "--namespace", ns.Name)
	var pods corev1.PodList
	c.Eventually("the job's pod", func() error {
		err := c.List(t.Context(), &pods, client.InNamespace(ns.Name))
		return errors.Join(err, harness.Expect(len(pods.Items) == 1, "there is none"))
	})
	pod := &pods.Items[0]
	expectText(t, "the workload", v1alpha1.WorkloadOf(pod), "CronJob/nightly")

	for change, want := range map[string]string{
		"memlane.io/workload=Deployment/billing": "cannot change on an existing pod",
		"memlane.io/workload-":                   "cannot change on an existing pod",
		"memlane.io/serve=billing":               "cannot change on an existing pod",
		"memlane.io/policy=other":                "<nil>",
	} {
		_, err := c.Try("kubectl", "annotate", "--overwrite", "--namespace", ns.Name, "pod", pod.Name, change)
		expectText(t, change, err, want)
	}
	_, err := c.Try("kubectl", "patch", "--namespace", ns.Name, "pod", pod.Name, "--subresource", "status",
		"--patch", `{"metadata": {"annotations": {"memlane.io/serve": "billing"}}}`)
	expectText(t, "a change through the status", err, "cannot change on an existing pod")

	// A binding that is admitted then fails on the pod's gate.
	for serve, want := range map[string]string{"billing": "cannot change on an existing pod", "report": "schedulingGates"} {
		binding := corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: pod.Name, Annotations: map[string]string{v1alpha1.AnnotationServe: serve}},
			Target:     corev1.ObjectReference{Name: "anywhere"},
		}
		expectText(t, "pods/binding", c.SubResource("binding").Create(t.Context(), pod, binding.DeepCopy()), want)
		expectText(t, "bindings", c.Create(t.Context(), &binding), want)
	}
}

func TestAPodWithASlotOnAnInitContainerCannotChooseItsWorkload(t *testing.T) {
	c := harness.Shared(t)
	pod := c.Namespace().Build(annotated(v1alpha1.AnnotationInject, "disabled").With(v1alpha1.AnnotationWorkload, "Deployment/billing"))
	warm := pod.Spec.Containers[0].DeepCopy()
	warm.Name, warm.ReadinessProbe = "warm", nil
	warm.Resources = corev1.ResourceRequirements{Limits: corev1.ResourceList{v1alpha1.ResourceIPC: resource.MustParse("1")}}
	pod.Spec.InitContainers = []corev1.Container{*warm}
	expectText(t, "the main container", verdict(t, c, pod), "untouched")
	expectText(t, "the workload", v1alpha1.WorkloadOf(pod), "Pod/probe")
}

func scaleOperator(t *testing.T, c *harness.Cluster, replicas int) {
	c.Run("kubectl", "scale", "--namespace", harness.System, "deployment/memlane-operator", fmt.Sprint("--replicas=", replicas))
	c.Eventually("the operator to scale", func() error {
		var pods corev1.PodList
		err := c.List(t.Context(), &pods, client.InNamespace(harness.System), client.MatchingLabels{"app.kubernetes.io/component": "operator"})
		return errors.Join(err, harness.Expect(len(pods.Items) == replicas, "it has %d pods", len(pods.Items)))
	})
}

func TestAnOperatorOutageStopsOnlyNewPodsThatAskForMemlane(t *testing.T) {
	c := harness.Exclusive(t)
	plain, labelled := c.Namespace(), c.Namespace()
	c.Run("kubectl", "label", "namespace", labelled.Name, "memlane.io/inject=enabled")
	c.Must(c.Create(t.Context(), held(plain, harness.Client("existing", ""))))
	defer c.AwaitWebhook()
	defer scaleOperator(t, c, 2)
	scaleOperator(t, c, 0)

	const refused = "failed calling webhook"
	expectText(t, "a plain pod", verdict(t, c, plain.Build(annotated("other", ""))), "untouched")
	expectText(t, "an annotated pod", verdict(t, c, plain.Build(annotated("memlane.io/serve", "a"))), refused)
	expectText(t, "a pod of a labelled namespace", verdict(t, c, labelled.Build(annotated("other", ""))), refused)
	expectText(t, "one that opts out", verdict(t, c, labelled.Build(annotated("memlane.io/inject", "Disabled"))), "untouched")
	c.Run("kubectl", "label", "--namespace", plain.Name, "pod", "existing", "still=editable")
	c.Run("kubectl", "patch", "--namespace", plain.Name, "pod", "existing", "--subresource", "status",
		"--patch", `{"status": {"message": "as a kubelet writes it"}}`)

	output := memlane(t, c, 1, "check", "-n", plain.Name)
	expectText(t, "memlane check", output, "the operator is scaled to 0")
	expectText(t, "memlane check", output, "start the operator")
}

func TestNoPodOrCallIsRefusedWhileCertificatesRotateAndHelmUpgrades(t *testing.T) {
	shortLived := []string{"--set", "operator.certificateLifetime=1m"}
	c := harness.Exclusive(t, shortLived...)
	ns := c.Namespace()
	bundle := func() []byte {
		var configuration admissionregistrationv1.MutatingWebhookConfiguration
		c.Must(c.Get(t.Context(), client.ObjectKey{Name: "memlane"}, &configuration))
		return configuration.Webhooks[0].ClientConfig.CABundle
	}
	// Only a new certificate has the short life.
	scaleOperator(t, c, 0)
	c.Run("kubectl", "patch", "--namespace", harness.System, "secret/memlane-webhook", "secret/memlane-gateway", "--patch", `{"data": null}`)
	scaleOperator(t, c, 2)
	c.AwaitWebhook()
	first := bundle()
	ns.Create(harness.Server("detector", c.Nodes[1]))
	load := roaming(ns, c.Nodes[0])
	load.goes(t, "remote")
	gatewaysFirst := gatewayAuthorities(c)

	probe := ns.Build(harness.Client("probe", ""))
	stop, failure := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stop:
				close(failure)
				return
			case <-time.After(100 * time.Millisecond):
				err = c.Create(t.Context(), probe.DeepCopy(), client.DryRunAll)
			}
		}
		failure <- err
	}()
	c.Install(slices.Concat(c.StandardValues(), shortLived, []string{"--set", "operator.logLevel=debug"})...)
	c.Eventually("the first certificate to be retired", func() error {
		return harness.Expect(!bytes.Contains(bundle(), first) && !strings.Contains(gatewayAuthorities(c), gatewaysFirst), "it is still trusted")
	})
	// New connections, so that the successor is really verified.
	c.Install(c.StandardValues()...)
	close(stop)
	c.Must(<-failure)
	load.goes(t, "remote")
	// Several at once need more connections than the nodes had.
	ns.Create(harness.Client("latecomer", c.Nodes[0])).Python().Connect("detector").
		Run("[call.result() for call in [client.submit('last', bytes(8 << 20), timeout=120) for _ in range(8)]] and None")
	// Later tests read what to trust only once.
	c.Eventually("certificates that last", func() error {
		return harness.Expect(outlastsTheTests(bundle()) && outlastsTheTests([]byte(gatewayAuthorities(c))), "some have a minute")
	})
}

func outlastsTheTests(bundle []byte) bool {
	authorities, _ := cert.ParseCertsPEM(bundle)
	return slices.ContainsFunc(authorities, func(authority *x509.Certificate) bool { return time.Until(authority.NotAfter) > time.Hour })
}
