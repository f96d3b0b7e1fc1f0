//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const gatewayHost = "memlane-gateway." + harness.System + ".svc"

var gatewayName = client.ObjectKey{Namespace: harness.System, Name: "memlane-gateway"}

// gatewayIP is the Service's address, which this process reaches only in the repository's cluster.
func gatewayIP(c *harness.Cluster) string {
	c.NeedInsides("calls a Service from this machine")
	var service corev1.Service
	c.Must(c.Get(context.Background(), gatewayName, &service))
	return service.Spec.ClusterIP
}

func gatewayAuthorities(c *harness.Cluster) string {
	var published corev1.ConfigMap
	c.Must(c.Get(context.Background(), gatewayName, &published))
	return published.Data["ca.crt"]
}

func tokenFor(c *harness.Cluster, ns *harness.Namespace, flags ...string) string {
	return tokenOf(c, ns.Name, "default", flags...)
}

// replica describes a pod with its own name that serves detector.
func replica(name, node string) harness.Spec {
	spec := harness.Server("detector", node)
	spec.Name = name
	return spec
}

// roaming starts a client that takes any way to detector.
func roaming(ns *harness.Namespace, node string) traffic {
	spec := harness.Client("roamer", node)
	spec.Program = []string{"traffic.py", "detector", "remote"}
	return traffic{ns.Start(spec)}
}

// goes waits until calls go only by that delivery, and fails if any call has ever failed.
func (f traffic) goes(t *testing.T, delivery string) {
	t.Helper()
	harness.Connect(t).Eventually(delivery+" calls", func() error {
		history := f.flows(t)
		last := history[len(history)-1]
		return harness.Expect(last.Delivery == delivery, "the last was %s", last.Delivery)
	})
}

// postAlways calls detector over HTTP until stop, which reports any failure.
func postAlways(t *testing.T, url, token string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	calls := 0
	calling.Go(func() {
		caller := http.Client{Transport: &http.Transport{}, Timeout: harness.Patience}
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			sent := strings.Repeat(rand.Text(), 10_000)
			request, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(sent))
			request.Header.Set("Authorization", "Bearer "+token)
			// Both kept connections and new ones.
			request.Close = calls%10 == 9
			response, err := caller.Do(request)
			if err != nil {
				t.Error(err)
				return
			}
			got, err := io.ReadAll(response.Body)
			if response.Body.Close(); string(got) != sent {
				t.Errorf("an HTTP call got %s: %.300s, %v", response.Status, got, err)
				return
			}
			calls++
		}
	})
	return func() {
		cancel()
		if calling.Wait(); calls == 0 {
			t.Error("no HTTP call was answered")
		}
	}
}

func awaitReplica(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
	t.Helper()
	node := pod.Await().Spec.NodeName
	c.Eventually("a replica on "+node, func() error {
		var report v1alpha1.OffloadNode
		err := c.Get(t.Context(), client.ObjectKey{Name: node}, &report)
		serves := slices.ContainsFunc(report.Status.Services, func(service v1alpha1.NodeService) bool {
			return service.Namespace == pod.Namespace && service.Replicas > 0
		})
		return errors.Join(err, harness.Expect(serves, "it reports %+v", report.Status.Services))
	})
}

// awaitRoute waits for a gateway to hear of another node's replica, which it does after the API server.
func awaitRoute(c *harness.Cluster, url, token string) {
	c.Eventually("a route to the replica", func() error {
		_, err := c.Try("curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--header", "Authorization: Bearer "+token, "--data-binary", "x", url)
		return err
	})
}

func TestNoCallFailsAsAServerMovesToTheOtherNodeAndBack(t *testing.T) {
	c := harness.Shared(t)
	ns, here, there := c.Namespace(), c.Nodes[0], c.Nodes[1]
	current := ns.Create(replica("first", here))
	load := roaming(ns, here)
	load.goes(t, "shared")
	awaitReplica(t, c, current)
	if os.Getenv("MEMLANE_CLUSTER") != "" {
		defer postAlways(t, fmt.Sprintf("http://%s/v1/%s/detector/Echo", gatewayIP(c), ns.Name), tokenFor(c, ns, "--audience=memlane"))()
	}
	for _, move := range []struct{ pod, node, delivery string }{{"second", there, "remote"}, {"third", here, "shared"}} {
		next := ns.Create(replica(move.pod, move.node))
		awaitReplica(t, c, next)
		current.Delete()
		current = next
		load.goes(t, move.delivery)
	}
}

func TestACallToAnotherNodeKeepsItsIdentityAndItsRules(t *testing.T) {
	c := harness.Shared(t)
	home, away := c.Namespace(), c.Namespace()
	server, policy := home.Create(harness.Server("detector", c.Nodes[1])), policyFor(away, "camera")
	c.Must(c.Create(t.Context(), policy))
	py := away.Create(harness.Client("camera", c.Nodes[0])).Python()
	awaitReplica(t, c, server)
	py.Connect(home.Name + "/detector")
	expectText(t, "the refusal", py.Raises("PermissionDenied", "client.call('last', b'x', timeout=120)"), "allow")

	serving := policyFor(home, "detector")
	c.Must(c.Create(t.Context(), serving))
	patchPolicy(c, serving, fmt.Sprintf(`{"allow": [{"namespace": %q, "serviceAccount": "default"}]}`, away.Name))
	c.Eventually("access", func() error { return py.Try(nil, "client.call('last', b'x', timeout=120).value") })
	got := py.Exchange(24 * mebibyte)
	caller := harness.Identity{Namespace: away.Name, Workload: "pod-camera", Pod: "camera", ServiceAccount: "default"}
	if got.Request.Delivery != "remote" || got.Reply.Delivery != "remote" || got.Caller != caller {
		t.Errorf("the call went as %+v", got)
	}

	patchPolicy(c, policy, `{"remote": "never"}`)
	c.Eventually("calls to stay on the node", func() error {
		err := fmt.Sprint(py.Try(nil, "client.call('last', b'x', timeout=120).value"))
		return harness.Expect(strings.HasPrefix(err, "Unavailable") && strings.Contains(err, "only on "+c.Nodes[1]), "got %s", err)
	})
}

func TestUnmodifiedClientsCallAPythonServer(t *testing.T) {
	c := harness.Shared(t)
	ns, ip, files := c.Namespace(), gatewayIP(c), t.TempDir()
	server, camera := ns.Create(replica("far", c.Nodes[1])), ns.Create(harness.Spec{Name: "camera", Node: c.Nodes[0]})
	awaitReplica(t, c, server)
	token := tokenFor(c, ns, "--audience=memlane", "--bound-object-kind=Pod", "--bound-object-name=camera")
	bearer, path := "Authorization: Bearer "+token, "/v1/"+ns.Name+"/detector/"
	frame, authorities, sent := filepath.Join(files, "frame"), filepath.Join(files, "ca.crt"), bytes.Repeat([]byte(rand.Text()), 300_000)
	c.Must(os.WriteFile(frame, sent, 0o600))
	c.Must(os.WriteFile(authorities, []byte(gatewayAuthorities(c)), 0o600))
	curl := func(url string, args ...string) (string, error) {
		return c.Try("curl", append(args, "--silent", "--show-error", "--noproxy", "*", "--data-binary", "@"+frame, url)...)
	}
	near := c.NodePod(c.Nodes[0]).Status.PodIP
	awaitRoute(c, "http://"+near+":9480"+path+"Echo", token)
	secure := func(ip string, port int) []string {
		return []string{"--cacert", authorities, "--connect-to", fmt.Sprintf("::%s:%d", ip, port), "--header", bearer}
	}

	t.Run("curl", func(t *testing.T) {
		for url, args := range map[string][]string{
			"http://" + ip: {"--header", bearer}, "https://" + gatewayHost: secure(ip, 443),
			// This node has no replica.
			"http://" + near + ":9480": {"--header", bearer},
		} {
			if got, err := curl(url+path+"Echo", args...); got != string(sent) {
				t.Errorf("%s gave %.300q, %v", url, got, err)
			}
		}
		got, _ := curl("http://"+ip+path+"who", "--header", bearer)
		expectText(t, "the caller", got, ns.Name+"/default/camera")
	})

	t.Run("a generated grpcio stub", func(t *testing.T) {
		c := harness.Connect(t)
		python := c.Path(".venv/bin/python")
		c.Run(python, "-m", "grpc_tools.protoc", "--proto_path", c.Path("e2e/programs"), "--python_out", files, "--grpc_python_out", files, "detector.proto")
		py := c.StartPython(python)
		py.Run(`
import grpc, sys
sys.path.append(%q)
from detector_pb2 import Frame
from detector_pb2_grpc import DetectorStub
trust = grpc.ssl_channel_credentials(open(%q, "rb").read())
frame, token = Frame(pixels=os.urandom(3 << 20)), [("authorization", "Bearer %s")]
for channel in grpc.secure_channel("%s:443", trust, [("grpc.ssl_target_name_override", %q)]), grpc.insecure_channel("%s:9480"):
    stub = DetectorStub(channel)
    assert stub.Echo(frame, metadata=token, timeout=120) == frame`, files, authorities, token, ip, gatewayHost, near)
		expectText(t, "without a token", py.Raises("_InactiveRpcError", "stub.Echo(frame, timeout=120)"), "UNAUTHENTICATED")
	})

	t.Run("memlane call", func(t *testing.T) {
		output := memlane(t, harness.Connect(t), 0, "call", "-n", ns.Name, "detector", "who", "--data", "@"+frame)
		expectText(t, "the caller", output, ns.Name+"/default/default")
	})

	t.Run("refusals", func(t *testing.T) {
		for name, refusal := range map[string]struct {
			headers []string
			want    string
		}{
			"no token":               {nil, "401 after 0 bytes"},
			"the API server's token": {[]string{"Authorization: Bearer " + tokenFor(c, ns)}, "401 after 0 bytes"},
			"an altered token":       {[]string{bearer[:len(bearer)-8] + "AAAAAAAA"}, "401 after 0 bytes"},
			"an identity header":     {[]string{bearer, "x-memlane-caller-namespace: kube-system"}, "403 after 0 bytes"},
			"another namespace":      {[]string{"Authorization: Bearer " + tokenFor(c, c.Namespace(), "--audience=memlane")}, "403 after"},
			"a body over the quota":  {[]string{bearer, "Content-Length: 3000000000"}, "413 after 0 bytes"},
		} {
			args := []string{"--expect100-timeout", "60", "--write-out", "%{response_code} after %{size_upload} bytes"}
			for _, header := range refusal.headers {
				args = append(args, "--header", header)
			}
			got, _ := curl("http://"+ip+path+"Echo", args...)
			expectText(t, name, got, refusal.want)
		}
		// Having verified the node, curl is turned away for what it cannot show.
		got, err := curl("https://"+gatewayHost+"/peer/v1/call", secure(near, 9482)...)
		if err == nil || strings.Contains(err.Error(), "(7)") || strings.Contains(err.Error(), "(60)") {
			t.Errorf("a peer without the certificate got %q, %v", got, err)
		}
	})

	t.Run("the Service prefers the caller's node", func(t *testing.T) {
		c := harness.Connect(t)
		awaitReplica(t, c, ns.Create(replica("near", c.Nodes[0])))
		var answers []string
		c.Must(camera.Python().Try(&answers, `
from urllib.request import Request, urlopen
[urlopen(Request("http://%s%swho", b"", {"Authorization": "Bearer %s"})).read().decode() for _ in range(20)]`, ip, path, token))
		for _, answer := range answers {
			expectText(t, "the replica", answer, "calls near")
		}
	})
}

func TestEnvoyHasItsOwnUserNoTokenAndNoAdminPort(t *testing.T) {
	c := harness.Shared(t)
	node := c.Nodes[0]
	pid, status := processStatus(c, node, "envoy\x00")
	for key, want := range map[string]string{"Uid": "47012 47012 47012 47012", "NoNewPrivs": "1", "Seccomp": "2", "CapBnd": "0000000000000000"} {
		if status[key] != want {
			t.Errorf("Envoy's %s is %q, want %q", key, status[key], want)
		}
	}
	sidecar, _ := processStatus(c, node, "memlane-sidecar\x00--identity")
	for path, want := range map[string]bool{
		pid + "/root/run/memlane-envoy/admin.sock":                   true,
		pid + "/root/run/secrets/kubernetes.io/serviceaccount/token": false,
		pid + "/root/run/memlane-admin":                              false,
		sidecar + "/root/run/memlane-envoy":                          false,
	} {
		if _, err := c.OnNode(node, "stat", "/proc/"+path); (err == nil) != want {
			t.Errorf("looking for %s gave %v", path, err)
		}
	}
	answers := c.Run("curl", "--silent", "--noproxy", "*", "--write-out", "%{response_code} ", "--output", t.TempDir()+"/#1",
		"http://"+c.NodePod(node).Status.PodIP+":9483/{config_dump,metrics}")
	expectText(t, "the status port", answers, "404 200")
}

func TestAPartitionGivesATypedErrorByTheDeadlineAndShowsInCheck(t *testing.T) {
	harness.Connect(t).NeedInsides("drops packets between the nodes")
	c := harness.Exclusive(t)
	ns, here, there := c.Namespace(), c.Nodes[0], c.Nodes[1]
	ns.Create(harness.Server("detector", there))
	py := ns.Create(harness.Client("camera", here)).Python().Connect("detector")
	py.Exchange(mebibyte)

	rule := func(action string) {
		_, err := c.OnNode(there, "iptables", action, "FORWARD", "--protocol", "tcp", "--dport", "9482", "--jump", "DROP")
		c.Must(err)
	}
	rule("--insert")
	heal := sync.OnceFunc(func() { rule("--delete") })
	defer heal()
	py.Run("import time; started = time.monotonic()")
	err := fmt.Sprint(py.Try(nil, "client.call('last', bytes(8 << 20), timeout=1)"))
	if !strings.HasPrefix(err, "DeadlineExceeded") && !strings.HasPrefix(err, "Unavailable") {
		t.Errorf("the call gave %s", err)
	}
	// Envoy and the bridge take longer than this to notice, so only the deadline can have ended it.
	py.Run("assert time.monotonic() - started < 7")
	awaitOutput(t, c, 1, here+": the gateway cannot reach "+there, "check", "--cluster")

	heal()
	c.Eventually("calls to pass again", func() error { return py.Try(nil, "client.call('last', b'x', timeout=5).value") })
	awaitOutput(t, c, 0, "reaches every node", "check", "--cluster")
}

// expectNoGateway is for an installation with gateway.enabled=false.
func expectNoGateway(t *testing.T, ns *harness.Namespace, serving, other string) {
	c := harness.Connect(t)
	if containers := c.NodePod(other).Spec.Containers; len(containers) != 3 || c.Get(t.Context(), gatewayName, &corev1.Service{}) == nil {
		t.Errorf("there are %d containers, or the Service exists", len(containers))
	}
	py := ns.For(t).Create(harness.Client("elsewhere", other)).Python()
	c.Eventually("the error to name the node with the replica", func() error {
		message := py.Raises("Unavailable", "memlane.connect('detector', timeout=1).call('last', b'x', timeout=1)")
		return harness.Expect(strings.Contains(message, "only on "+serving) && strings.Contains(message, "colocate"), "it says %q", message)
	})
	awaitOutput(t, c, 0, "off, so calls stay on the node", "check", "--cluster")
}

// expectNoHTTPCallToFailAsAGatewayIsReplaced is for an installation that drains.
func expectNoHTTPCallToFailAsAGatewayIsReplaced(t *testing.T) {
	c := harness.Connect(t)
	ns, ip := c.Namespace(), gatewayIP(c)
	awaitReplica(t, c, ns.Create(harness.Server("detector", c.Nodes[1])))
	url, token := fmt.Sprintf("http://%s/v1/%s/detector/Echo", ip, ns.Name), tokenFor(c, ns, "--audience=memlane")
	awaitRoute(c, url, token)
	defer postAlways(t, url, token)()
	// This process reaches Services through the first node.
	c.NodePod(c.Nodes[0]).Delete()
	c.NodePod(c.Nodes[0])
}

func BenchmarkGatewayBetweenPods(b *testing.B) {
	c := harness.Exclusive(b)
	output, err := c.Try(c.Path("bin/memlane"), "bench", "gateway", "--check", "--cluster", c.Image("memlane-bench"))
	fmt.Print(output)
	c.Must(err)
	b.ReportMetric(0, "ns/op")
}
