//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/telemetry/simulated"
)

// operatorReplicas gives the replicas' IP addresses, and a transport that verifies them as an agent does.
func operatorReplicas(t *testing.T, c *harness.Cluster) (addresses []string, verified *http.Transport) {
	t.Helper()
	c.NeedInsides("connects to the operator's pods")
	c.Eventually("two replicas of the operator", func() error {
		addresses = strings.Fields(c.Run("kubectl", "get", "endpointslices", "-n", harness.System, "-l", "kubernetes.io/service-name=memlane-telemetry",
			"-o", "jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}"))
		return harness.Expect(len(addresses) == 2, "ready: %v", addresses)
	})
	var webhooks admissionregistrationv1.MutatingWebhookConfiguration
	c.Must(c.Get(t.Context(), client.ObjectKey{Name: "memlane"}, &webhooks))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(webhooks.Webhooks[0].ClientConfig.CABundle)
	return addresses, &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "memlane-operator." + harness.System + ".svc"}}
}

func tokenOf(c *harness.Cluster, namespace, account string, flags ...string) string {
	return strings.TrimSpace(c.Run("kubectl", append([]string{"create", "token", "-n", namespace, account}, flags...)...))
}

func TestTheReceiverHearsOnlyAnAgentAboutItsOwnNode(t *testing.T) {
	c := harness.Shared(t)
	replicas, verified := operatorReplicas(t, c)
	audience := "--audience=" + telemetry.Audience
	bound := []string{"--bound-object-kind=Pod", "--bound-object-name=" + c.NodePod(c.Nodes[0]).Name}
	export, err := proto.Marshal(simulated.Sidecar{Node: c.Nodes[1]}.Export(time.Now()))
	c.Must(err)
	for _, row := range []struct{ what, token, want string }{
		{"no token", "", "401"},
		{"a made-up token", "made-up", "401"},
		{"an agent's token for the API server", tokenOf(c, harness.System, "memlane-node", bound...), "401"},
		{"an application's token", tokenOf(c, c.Namespace().Name, "default", audience), "403 Forbidden: only memlane's node agents"},
		{"a token of no pod", tokenOf(c, harness.System, "memlane-node", audience), "bound to no node"},
		{"another node's agent", tokenOf(c, harness.System, "memlane-node", append(bound, audience)...), fmt.Sprintf("bound to the node %q, which may not report for %q", c.Nodes[0], c.Nodes[1])},
	} {
		_, err := telemetry.Send(t.Context(), verified, replicas[0]+":4318", row.token, telemetry.Compress(export))
		expectText(t, row.what, err, row.want)
	}
}

// visitor asks one address of the dashboard with one header.
type visitor struct {
	transport             http.RoundTripper
	origin, header, value string
}

func (v visitor) RoundTrip(request *http.Request) (*http.Response, error) {
	request.URL.Scheme, request.URL.Host, _ = strings.Cut(v.origin, "://")
	request.Header.Set(v.header, v.value)
	return v.transport.RoundTrip(request)
}

func ask[T any](t *testing.T, v visitor, route api.Route, request api.Request) (T, error) {
	return api.Call[T](t.Context(), v, route, request)
}

// execKubeconfig is for a user whose credential comes from a plugin.
func execKubeconfig(t *testing.T, c *harness.Cluster, token string) string {
	t.Helper()
	const version = "client.authentication.k8s.io/v1"
	return kubeconfigWith(t, c, func(user *clientcmdapi.AuthInfo) {
		*user = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo",
			Args: []string{fmt.Sprintf(`{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, version, token)},
		}}
	})
}

// throughCLI runs `memlane dashboard` until the test ends.
func throughCLI(t *testing.T, c *harness.Cluster, kubeconfig string) visitor {
	t.Helper()
	origin, token, _ := strings.Cut(openDashboard(t, c, kubeconfig), "/#token=")
	return visitor{http.DefaultTransport, origin, "Authorization", "Bearer " + token}
}

func TestTheDashboardGivesEachViewerWhatRBACDoes(t *testing.T) {
	c := harness.Shared(t)
	replicas, verified := operatorReplicas(t, c)
	own, other := c.Namespace(), c.Namespace()
	own.Create(harness.Server("detector", c.Nodes[0]))
	other.Create(harness.Server("ledger", c.Nodes[1]))
	camera := harness.Client("camera", c.Nodes[0])
	camera.Program = []string{"traffic.py", "detector"}
	own.Create(camera)

	tokens := map[string]string{}
	for _, role := range []string{"viewer", "editor"} {
		c.Run("kubectl", "create", "serviceaccount", "-n", own.Name, role)
		c.Run("kubectl", "create", "rolebinding", "-n", own.Name, role, "--clusterrole=memlane-"+role, "--serviceaccount="+own.Name+":"+role)
		tokens[role] = tokenOf(c, own.Name, role)
	}
	direct := func(replica int, token string) visitor {
		return visitor{verified, "https://" + replicas[replica] + ":8443", "Authorization", "Bearer " + token}
	}
	policy, hidden := api.Ref{Namespace: own.Name, Name: "pod-camera"}, api.Ref{Namespace: other.Name, Name: "pod-ledger"}

	// The administrator has a client certificate.
	awaitOutput(t, c, 0, other.Name+"/pod-ledger", "top", "--limit", "1000")
	seesOnlyItsOwn := func(who string, v visitor) {
		t.Helper()
		c.Eventually(who+" to see the calls", func() error {
			overview, err := ask[api.Overview](t, v, api.GetOverview, api.Request{})
			if overview.Workloads > 2 || overview.Nodes != nil {
				t.Fatalf("%s sees %+v", who, overview)
			}
			return errors.Join(err, harness.Expect(len(overview.Edges) == 1 && overview.Edges[0].From == policy && overview.Edges[0].CallsPerSecond > 0, "edges: %+v", overview.Edges))
		})
		for _, route := range []api.Route{api.GetWorkload, api.GetPolicy, api.ListNodes} {
			_, err := ask[any](t, v, route, api.Request{Subject: hidden})
			expectText(t, who+" at "+route.Path, api.ReasonOf(err), "Forbidden")
		}
		read, err := ask[api.Policy](t, v, api.GetPolicy, api.Request{Subject: policy})
		c.Must(err)
		_, err = ask[any](t, v, api.SavePolicy, api.Request{Subject: policy, Body: api.PolicyUpdate{Version: read.Version, Spec: api.PolicySpec{"engine": "cpu"}}})
		expectText(t, who+" saving", []any{read.CanEdit, api.ReasonOf(err)}, "false Forbidden")
	}
	seesOnlyItsOwn("a viewer at one replica", direct(0, tokens["viewer"]))
	seesOnlyItsOwn("a viewer at the other", direct(1, tokens["viewer"]))

	kubeconfig := execKubeconfig(t, c, tokens["viewer"])
	expectText(t, "before sign-in is granted", memlane(t, c, 1, "top", "--kubeconfig", kubeconfig), "--clusterrole memlane-sign-in")
	c.Run("kubectl", "create", "clusterrolebinding", own.Name, "--clusterrole=memlane-sign-in", "--serviceaccount="+own.Name+":viewer")
	t.Cleanup(func() { c.Run("kubectl", "delete", "clusterrolebinding", own.Name) })
	awaitOutput(t, c, 0, own.Name+"/pod-camera", "top", "--kubeconfig", kubeconfig)
	viaCLI := throughCLI(t, c, kubeconfig)
	seesOnlyItsOwn("a viewer through the CLI", viaCLI)

	filed := strings.Fields(c.Run("kubectl", "get", "csr", "--field-selector=spec.signerName=memlane.io/dashboard", "-o", "jsonpath={.items[*].metadata.name}"))[0]
	for who, stranger := range map[string]visitor{
		"nobody": direct(0, ""), "a made-up token": direct(0, "made-up"),
		"a token for another audience": direct(0, tokenOf(c, own.Name, "editor", "--audience=memlane")),
		"a proof without its secret":   {verified, direct(0, "").origin, "Memlane-Proof", filed + ":guess"},
	} {
		for _, route := range api.Routes {
			_, err := ask[any](t, stranger, route, api.Request{Subject: policy})
			expectText(t, who+" at "+route.Path, api.ReasonOf(err), "Unauthorized")
		}
	}

	expectEdits(t, c, direct(0, tokens["editor"]), policy, "system:serviceaccount:"+own.Name+":editor")
	c.Eventually("the edit to show in the pod's settings and on its charts", func() error {
		w, err := ask[api.Workload](t, viaCLI, api.GetWorkload, api.Request{Subject: policy})
		inForce := slices.Contains(w.Settings, api.Setting{Key: "offloadThreshold", Value: "3Mi", Source: "policy"})
		return errors.Join(err, harness.Expect(inForce && len(w.Changes) > 0 && w.Changes[0].By == "person", "%+v, %+v", w.Settings, w.Changes))
	})

	c.Run("kubectl", "delete", "rolebinding", "-n", own.Name, "viewer")
	c.Eventually("a withdrawn right to stop serving", func() error {
		_, err := ask[any](t, viaCLI, api.GetWorkload, api.Request{Subject: policy})
		return harness.Expect(api.ReasonOf(err) == api.Forbidden, "got %v", err)
	})
}

// expectEdits leaves the policy with a threshold of 3Mi.
func expectEdits(t *testing.T, c *harness.Cluster, editor visitor, policy api.Ref, user string) {
	t.Helper()
	read, err := ask[api.Policy](t, editor, api.GetPolicy, api.Request{Subject: policy})
	c.Must(err)
	save := func(dryRun string, spec api.PolicySpec) (api.Policy, string) {
		saved, err := ask[api.Policy](t, editor, api.SavePolicy, api.Request{Subject: policy, Query: url.Values{"dryRun": {dryRun}}, Body: api.PolicyUpdate{Version: read.Version, Spec: spec}})
		problem, _ := json.Marshal(err)
		return saved, string(problem)
	}
	_, problem := save("true", api.PolicySpec{"offloadThreshold": "lots"})
	expectText(t, "a bad value", problem, `"fields":[{"field":"offloadThreshold","message":"must be auto or a size`)
	_, problem = save("true", api.PolicySpec{"treshold": "1Mi"})
	expectText(t, "an unknown key", problem, `"reason":"Invalid"`)
	_, problem = save("true", api.PolicySpec{"copyThreads": 2, "polling": map[string]any{"deferFraction": 0.5}, "memory": map[string]any{"quota": 4 << 30}})
	expectText(t, "a dry run", problem, "null")
	saved, problem := save("false", api.PolicySpec{"offloadThreshold": "3Mi"})
	if problem != "null" || len(saved.Revisions) != 1 || saved.Revisions[0].ReplacedBy != user || saved.Revisions[0].Spec["offloadThreshold"] != "auto" {
		t.Fatalf("a save gave %s, with the revisions %+v", problem, saved.Revisions)
	}
	_, problem = save("false", api.PolicySpec{"offloadThreshold": "4Mi"})
	expectText(t, "a stale save", problem, `"reason":"Conflict"`)
}
