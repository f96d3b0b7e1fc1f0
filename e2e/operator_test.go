//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// createPolicy sends a spec as kubectl would, and returns the policy as the agent would read it.
func createPolicy(t *testing.T, c *harness.Cluster, ns *harness.Namespace, name, spec string, options ...client.CreateOption) (policy v1alpha1.OffloadPolicy, err error) {
	var object unstructured.Unstructured
	const document = "{apiVersion: memlane.io/v1alpha1, kind: OffloadPolicy, metadata: {namespace: %s, name: %s}, spec: {%s}}"
	c.Must(yaml.Unmarshal(fmt.Appendf(nil, document, ns.Name, name, spec), &object))
	if err := c.Create(t.Context(), &object, append(options, client.FieldValidation("Strict"))...); err != nil {
		return policy, err
	}
	stored, err := object.MarshalJSON()
	c.Must(errors.Join(err, json.Unmarshal(stored, &policy)))
	return policy, nil
}

func localSidecar(t *testing.T, c *harness.Cluster) *admin.Client {
	//nolint:usetesting // t.TempDir includes the test's name, which can be too long for a socket.
	directory, err := os.MkdirTemp("", "memlane")
	c.Must(err)
	socket := filepath.Join(directory, "memlane.sock")
	process := exec.CommandContext(t.Context(), c.Path("bin/memlane-sidecar"),
		"--socket", socket, "--state-dir", directory, "--calibration", "off", "--hugepages", "off")
	c.Must(process.Start())
	t.Cleanup(func() { _, _ = process.Wait(), os.RemoveAll(directory) })
	sidecar := admin.NewClient(admin.SocketBeside(socket))
	c.Eventually("a local sidecar", func() error { _, err := sidecar.Status(t.Context()); return err })
	return sidecar
}

func TestTheSidecarAcceptsWhateverTheAPIServerDoes(t *testing.T) {
	c := harness.Shared(t)
	ns, sidecar := c.Namespace(), localSidecar(t, c)
	for _, field := range []struct{ spec, valid, invalid string }{
		{"%s", "mode:_async", "mode:_Async mood:_async"},
		{"pipelineDepth: %s", "auto 1 1024", "0 1025 -1 '8' 1.5 true 4294967297"},
		{"copyThreads: %s", "auto 1 64", "0 65 many"},
		{"offloadThreshold: %s", "auto 0 '4096' 64k 1.5Mi 0.000001Ki 1Ti 1099511627776", "-1 '1.5' 1m 1Pi 2Ti 1KB '1e3' '' 9999999999999Ti"},
		{"memory: {quota: %s}", "2Mi 2097152 2.1M 8589934592 64Ti", "auto 2M 2097151 512m 65Ti"},
		{"polling: {spinBudget: %s}", "auto 0s 50us 1s 1000ms 999999999ns", "50 '50' 2s 1001ms 1m -1us 1.5ms"},
		{"polling: {deferFraction: %s}", "auto 0 1 0.9 0.0000001 '0.9' '1.0' 90% 99.5% 100%", "2 -0.1 1.1 '1.1' 101% NaN true [] [1] {} {a:_1}"},
		{"autotune: {mode: %s}", "off 'off' apply", "on 1 [] {}"},
		{"allow: [%s]", "{namespace:_a} {namespace:_a,serviceAccount:_b.c}", "{} {namespace:_'*'} {namespace:_a,serviceAccount:_''}"},
		{"selector: {matchExpressions: [{key: a, %s}]}", "operator:_Exists operator:_In,values:_[b]", "operator:_In operator:_Is,values:_[b]"},
	} {
		for i, value := range strings.Fields(field.valid + " " + field.invalid) {
			spec := fmt.Sprintf(field.spec, strings.ReplaceAll(value, "_", " "))
			policy, err := createPolicy(t, c, ns, "probe", spec, client.DryRunAll)
			if valid := i < len(strings.Fields(field.valid)); valid != (err == nil) {
				t.Errorf("%s: the API server gave %v", spec, err)
			}
			if err != nil {
				continue
			}
			document, err := json.Marshal(policy.Spec)
			c.Must(err)
			if _, err := sidecar.ReplacePolicy(t.Context(), admin.PolicyOwner{}, document); err != nil {
				t.Errorf("%s: %v", spec, err)
			}
		}
	}
}

func TestTheCRDsDefaultsAreTheSidecars(t *testing.T) {
	c := harness.Shared(t)
	policy, err := createPolicy(t, c, c.Namespace(), "probe", "", client.DryRunAll)
	c.Must(err)
	document, err := json.Marshal(policy.Spec)
	c.Must(err)
	sidecar := localSidecar(t, c)
	defaulted, errDefaulted := sidecar.ReplacePolicy(t.Context(), admin.PolicyOwner{}, document)
	builtIn, errBuiltIn := sidecar.ReplacePolicy(t.Context(), admin.PolicyOwner{}, []byte("{}"))
	c.Must(errors.Join(errDefaulted, errBuiltIn))
	expectText(t, "the CRD's quota", string(document), `"quota":"2Gi"`)
	expectText(t, "the CRD's defaults", string(defaulted.JSON), string(builtIn.JSON))
}

// awaitPolicies waits until each policy reads as name:pods, followed by ! if it is conflicted.
func awaitPolicies(t *testing.T, c *harness.Cluster, ns *harness.Namespace, want string) {
	t.Helper()
	c.Eventually("the policies "+want, func() error {
		var policies v1alpha1.OffloadPolicyList
		err := c.List(t.Context(), &policies, client.InNamespace(ns.Name))
		var got []string
		for _, policy := range policies.Items {
			entry := fmt.Sprintf("%s:%d", policy.Name, policy.Status.Pods)
			for _, condition := range policy.Status.Conditions {
				if condition.Type == v1alpha1.PolicyConflicted && condition.Status == metav1.ConditionTrue {
					entry += "!"
				}
			}
			got = append(got, entry)
		}
		return errors.Join(err, harness.Expect(strings.Join(got, " ") == want, "they are %q", got))
	})
}

func awaitEvent(t *testing.T, c *harness.Cluster, ns *harness.Namespace, object, reason string) {
	t.Helper()
	c.Eventually("the event "+reason, func() error {
		var events corev1.EventList
		err := c.List(t.Context(), &events, client.InNamespace(ns.Name), client.MatchingFields{"involvedObject.name": object, "reason": reason})
		return errors.Join(err, harness.Expect(len(events.Items) > 0, "%s has none", object))
	})
}

func TestDefaultsComeAndGoButAnEditedOneStays(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	for _, name := range []string{"edited", "labelled", "untouched"} {
		c.Must(c.Create(t.Context(), held(ns, harness.Client(name, ""))))
	}
	c.Must(c.Create(t.Context(), held(ns, harness.Spec{Name: "without-memlane"})))
	awaitPolicies(t, c, ns, "pod-edited:1 pod-labelled:1 pod-untouched:1")
	memlane(t, c, 0, "policy", "set", "-n", ns.Name, "pod-edited", "engine=cpu")
	c.Run("kubectl", "label", "--namespace", ns.Name, "offloadpolicy/pod-labelled", "team=vision")

	everyone, err := createPolicy(t, c, ns, "everyone", "selector: {}")
	c.Must(err)
	awaitPolicies(t, c, ns, "everyone:3 pod-edited:0 pod-labelled:0")
	c.Must(c.Delete(t.Context(), &everyone))
	awaitPolicies(t, c, ns, "pod-edited:1 pod-labelled:1 pod-untouched:1")
}

func TestADefaultGoesAfterItsLastPod(t *testing.T) {
	c := harness.Exclusive(t, "--set", "operator.unusedPolicyGrace=3s")
	ns := c.Namespace()
	pod := held(ns, harness.Client("brief", ""))
	c.Must(c.Create(t.Context(), pod))
	awaitPolicies(t, c, ns, "pod-brief:1")
	c.Must(c.Delete(t.Context(), pod))
	awaitPolicies(t, c, ns, "")
}

func TestAConflictAndAMissingPolicyAreReported(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	for _, name := range []string{"first", "second"} {
		_, err := createPolicy(t, c, ns, name, "selector: {matchLabels: {app: camera}}")
		c.Must(err)
	}
	c.Must(c.Create(t.Context(), held(ns, harness.Client("camera", ""))))
	awaitPolicies(t, c, ns, "first:1 second:0!")
	awaitEvent(t, c, ns, "second", "Conflict")
	expectText(t, "explain", memlane(t, c, 0, "policy", "explain", "-n", ns.Name, "camera"), "second: first is as specific")

	c.Run("kubectl", "annotate", "--namespace", ns.Name, "pod/camera", "memlane.io/policy=second")
	awaitPolicies(t, c, ns, "first:0 second:1")
	c.Run("kubectl", "delete", "--namespace", ns.Name, "offloadpolicy/second")
	awaitEvent(t, c, ns, "camera", "NamedPolicyMissing")
	awaitPolicies(t, c, ns, "first:0")
}

func TestAnOffloadNodeGoesWithItsNode(t *testing.T) {
	c := harness.Exclusive(t)
	name := metav1.ObjectMeta{Name: c.Namespace().Name}
	node := &corev1.Node{ObjectMeta: name, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "e2e/absent", Effect: corev1.TaintEffectNoSchedule}}}}
	report, orphan := &v1alpha1.OffloadNode{ObjectMeta: name}, &v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: name.Name + "-orphan"}}
	awaitGone := func(object client.Object) {
		c.Eventually(object.GetName()+" to go", func() error {
			err := c.Get(t.Context(), client.ObjectKeyFromObject(object), object)
			return harness.Expect(apierrors.IsNotFound(err), "reading it gave %v", err)
		})
	}
	c.Must(errors.Join(c.Create(t.Context(), node), c.Create(t.Context(), report), c.Create(t.Context(), orphan)))
	awaitGone(orphan)
	c.Must(errors.Join(c.Get(t.Context(), client.ObjectKeyFromObject(report), report), c.Delete(t.Context(), node)))
	awaitGone(report)
}
