package gateway_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/gateway/gatewaytest"
	"memlane.io/memlane/operator/telemetry"
)

// These tests go the whole way: through Envoy and the sidecar's bridge, to a Python server.

const (
	python = ".venv/bin/python"
	quota  = 64 << 20
	server = `
import memlane
server = memlane.Server("mirror")
server.handler("echo")(lambda request: request.data)
server.serve()`
)

// startBridges returns two nodes, of which only far has a replica.
func startBridges(t *testing.T) (near, far *gatewaytest.Node) {
	t.Parallel()
	need(t, python)
	need(t, "bin/memlane-sidecar")
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(policy, fmt.Appendf(nil, "memory: {quota: %d}", quota), 0o600))
	near, far = startNode(t, "near"), startNode(t, "far")
	for _, node := range []*gatewaytest.Node{near, far} {
		must(t, node.StartSidecar("--calibration=off", "--hugepages=off", "--policy", policy))
	}
	must(t, gatewaytest.Join(t.Context(), newRing(t), near, far))
	// A node that has gone is listed too, as it would be for a while.
	must(t, near.Admin().SetRemoteServices(t.Context(), []admin.RemoteService{{Namespace: "default", Name: "mirror", Nodes: []string{"far", "gone"}}}))

	replica := exec.Command(filepath.Join(root, python), "-c", server)
	replica.Env, replica.Stderr = append(os.Environ(), "MEMLANE_SOCKET="+far.Path("memlane.sock")), os.Stderr
	must(t, replica.Start())
	t.Cleanup(func() { _, _ = replica.Process.Kill(), replica.Wait() })
	eventually(t, "the replica", func() bool { return echo(t, far, nil).status == http.StatusOK })
	return near, far
}

const echoPath = "/v1/default/mirror/echo"

func echo(t *testing.T, node *gatewaytest.Node, body []byte, headers ...string) answer {
	t.Helper()
	got, err := send(plain(), http.MethodPost, fmt.Sprint("http://", node.Config.HTTP, echoPath), bytes.NewReader(body),
		append(headers, "Authorization", "Bearer "+gatewaytest.Token("default", "default", "camera"))...)
	must(t, err)
	return got
}

// announce sends a request's headers, which ask whether a body of that size is welcome.
func announce(t *testing.T, node *gatewaytest.Node, pod string, size int) (connection net.Conn, next func() answer) {
	connection, err := net.Dial("tcp", node.Config.HTTP.String())
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	must(t, connection.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err = fmt.Fprintf(connection, "POST %s HTTP/1.1\r\nHost: memlane\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n",
		echoPath, gatewaytest.Token("default", "default", pod), size)
	must(t, err)
	reader := bufio.NewReader(connection)
	return connection, func() answer {
		response, err := http.ReadResponse(reader, nil)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		return answer{response.StatusCode, response.Header, string(body)}
	}
}

func poolBytes(t *testing.T, node *gatewaytest.Node) int {
	status, err := node.Admin().Status(t.Context())
	must(t, err)
	return status.Value.Pool.UsedBytes
}

func TestABodyReachesAReplicaFromEitherNodeUntilTheyArePartitioned(t *testing.T) {
	near, far := startBridges(t)
	body := make([]byte, 9<<20+1)
	_, _ = rand.Read(body)
	for _, node := range []*gatewaytest.Node{far, near, near, near} {
		if got := echo(t, node, body); got.body != string(body) {
			t.Errorf("through %s, got %d: %.200q", node.Name, got.status, got.body)
		}
	}
	got, err := send(plain(), http.MethodPost, fmt.Sprint("http://", near.Config.HTTP, echoPath), nil, "Authorization", "Bearer "+token)
	if got.status != http.StatusForbidden || !strings.Contains(got.body, "service account seer in namespace vision") {
		t.Errorf("from another namespace, got %+v, %v", got, err)
	}

	must(t, far.Envoy.Process.Signal(syscall.SIGSTOP))
	got = echo(t, near, body, "x-memlane-timeout", "1s")
	if code := got.header.Get("x-memlane-error"); code != "deadlineExceeded" && code != "unavailable" {
		t.Errorf("in a partition, got %+v", got)
	}
	must(t, far.Envoy.Process.Signal(syscall.SIGCONT))
	eventually(t, "calls to pass again", func() bool { return echo(t, near, body).body == string(body) })
}

// counted sums a node's answered calls by the values of some attributes.
func counted(t *testing.T, node *gatewaytest.Node, keys ...string) map[string]int64 {
	body, err := node.Admin().Metrics(t.Context())
	must(t, err)
	export, err := telemetry.Decode(body)
	must(t, err)
	sums := map[string]int64{}
	for _, metric := range export.ResourceMetrics[0].ScopeMetrics[0].Metrics {
		for _, point := range metric.GetSum().GetDataPoints() {
			attributes := map[string]string{}
			for _, attribute := range point.Attributes {
				attributes[strings.TrimPrefix(attribute.Key, "memlane.")] = attribute.Value.GetStringValue()
			}
			if metric.Name != "memlane.calls" || attributes["path"] == "" {
				continue
			}
			var values []string
			for _, key := range keys {
				values = append(values, attributes[key])
			}
			sums[strings.Join(values, " ")] += point.GetAsInt()
		}
	}
	return sums
}

func TestOnlyTheGatewayThatTookACallCountsItAndUnderTheTokensAccount(t *testing.T) {
	near, far := startBridges(t)
	for range 3 {
		echo(t, near, nil)
	}
	// Waiting for the replica made one call at far.
	for node, calls := range map[*gatewaytest.Node]int64{near: 3, far: 1} {
		eventually(t, node.Name+" to count its callers' calls", func() bool {
			got := counted(t, node, "role", "namespace", "workload", "service", "operation", "path")
			maps.DeleteFunc(got, func(labels string, _ int64) bool { return strings.HasPrefix(labels, "server") })
			return maps.Equal(got, map[string]int64{"client default default default/mirror echo gateway": calls})
		})
	}
	eventually(t, "the replica to count them all", func() bool {
		return counted(t, far, "role", "peer.namespace", "peer.workload")["server default default"] == 4
	})
}

func TestARefusedStalledOrAbortedUploadHoldsNoMemory(t *testing.T) {
	near, far := startBridges(t)
	nodes := []*gatewaytest.Node{near, far}
	var stalled []func() answer
	for _, node := range nodes {
		_, next := announce(t, node, "greedy", 2*quota)
		if got := next(); got.status != http.StatusRequestEntityTooLarge || poolBytes(t, node) >= quota/2 {
			t.Errorf("before sending any of an over-quota body to %s, got %+v", node.Name, got)
		}

		for _, pod := range []string{"staller", "aborter"} {
			before := poolBytes(t, node)
			connection, next := announce(t, node, pod, quota/2)
			if got := next(); got.status != http.StatusContinue || poolBytes(t, node) < before+quota/4 {
				t.Fatalf("%s got %+v, and %s holds %d bytes", pod, got, node.Name, poolBytes(t, node))
			}
			_, err := connection.Write(make([]byte, quota/8))
			must(t, err)
			if pod == "aborter" {
				connection.Close()
			} else {
				stalled = append(stalled, next)
			}
		}
	}
	for i, node := range nodes {
		if got := stalled[i](); got.status != http.StatusRequestTimeout {
			t.Errorf("the stalled upload to %s got %+v", node.Name, got)
		}
		eventually(t, node.Name+"'s memory to be freed", func() bool { return poolBytes(t, node) == 0 })
	}
}
