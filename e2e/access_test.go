//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// segmentsOf counts the shared-memory files that an interpreter maps or has open, apart from its own counters.
func segmentsOf(c *harness.Cluster, py *harness.Python) (count int) {
	c.Must(py.Try(&count, `
descriptors = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
sum("memfd:" in name and "memlane-tally" not in name for name in descriptors + open("/proc/self/maps").readlines())`))
	return count
}

func TestAnotherNamespaceIsRefusedThenAllowedThenWithdrawn(t *testing.T) {
	c := harness.Shared(t)
	node, home, away := c.Nodes[0], c.Namespace(), c.Namespace()
	service := home.Name + "/detector"
	server := home.Create(harness.Server("detector", node))
	py := away.Create(harness.Client("loader", node)).Python()
	server.Await()
	policy := policyFor(home, "detector")
	policy.Spec.Allow = []v1alpha1.Caller{{Namespace: away.Name, ServiceAccount: "another"}}
	c.Must(c.Create(t.Context(), policy))

	if message := py.Raises("PermissionDenied", "memlane.connect(%q, timeout=120)", service); !strings.Contains(message, "allow") {
		t.Errorf("the refusal gives no remedy: %s", message)
	}
	if count := segmentsOf(c, py); count != 0 {
		t.Errorf("the refused caller has %d segments", count)
	}

	patchPolicy(c, policy, fmt.Sprintf(`{"allow": [{"namespace": %q, "serviceAccount": "default"}]}`, away.Name))
	c.Eventually("access", func() error { return py.Try(nil, "client = memlane.connect(%q, timeout=120)", service) })
	got := py.Exchange(mebibyte)
	if got.Request.Delivery != "isolated" || got.Reply.Delivery != "isolated" || got.Caller.Namespace != away.Name {
		t.Errorf("the allowed call went as %+v", got)
	}
	if segmentsOf(c, py) == 0 {
		t.Error("segmentsOf sees nothing even in an allowed caller")
	}

	// A reply that is still in use keeps its segment from being freed.
	py.Run("held = client.call('invert', np.zeros(1 << 20, 'uint8')).value")
	if pods := podsOf(c.Status(node), away); len(pods) != 1 || pods[0].RetiredBytes != 0 {
		t.Fatalf("before the withdrawal the sidecar reports %+v", pods)
	}
	patchPolicy(c, policy, `{"allow": null}`)
	c.Eventually("the channel to close and its segments to retire", func() error {
		status := c.Status(node)
		if slices.ContainsFunc(status.Channels, func(channel admin.ChannelStatus) bool { return channel.Service == service }) {
			return fmt.Errorf("the channels are %+v", status.Channels)
		}
		pods := podsOf(status, away)
		return harness.Expect(len(pods) == 1 && pods[0].RetiredBytes > 0, "the sidecar reports %+v", pods)
	})
	py.Raises("PermissionDenied", "client.call('last', b'x', timeout=120)")
	py.Run("assert held.min() == 255")
}

func TestAPodServesOnlyItsOwnNamesAndHasNoAdminSocket(t *testing.T) {
	c := harness.Shared(t)
	py := c.Namespace().Create(harness.Client("worker", c.Nodes[1]).With("memlane.io/serve", "given")).Python()
	py.Run(`
def serve(name):
    server = memlane.Server(name)
    server.handler("nothing")(lambda request: None)
    server.start(timeout=120)
    server.stop()
serve("given")`)
	if message := py.Raises("PermissionDenied", "serve('other')"); !strings.Contains(message, "memlane.io/serve") {
		t.Errorf("the refusal gives no remedy: %s", message)
	}

	var sockets []string
	c.Must(py.Try(&sockets, `
import pathlib
[str(path) for top in ("/run", "/var", "/tmp", "/dev") for path in pathlib.Path(top).rglob("*") if path.is_socket()]`))
	if !slices.Equal(sockets, []string{"/run/memlane/memlane.sock"}) {
		t.Errorf("the pod sees the sockets %v", sockets)
	}
	if message := py.Raises("OSError", "os.unlink(os.environ['MEMLANE_SOCKET'] + '.absent')"); !strings.Contains(message, "Read-only") {
		t.Errorf("the socket's directory can be changed: %s", message)
	}
}

// processStatus finds a program's process on a node, and returns its pid there and its /proc status.
func processStatus(c *harness.Cluster, node, command string) (pid string, status map[string]string) {
	proc := c.NodeRoot(node) + "/proc/"
	entries, err := os.ReadDir(proc)
	c.Must(err)
	for _, entry := range entries {
		if arguments, _ := os.ReadFile(proc + entry.Name() + "/cmdline"); !strings.HasPrefix(string(arguments), command) {
			continue
		}
		content, _ := os.ReadFile(proc + entry.Name() + "/status")
		status = map[string]string{}
		for line := range strings.Lines(string(content)) {
			key, value, _ := strings.Cut(line, ":")
			status[key] = strings.Join(strings.Fields(value), " ")
		}
		return entry.Name(), status
	}
	return "", nil
}

func TestTheSidecarHasNeitherContainerdNorAnAPIToken(t *testing.T) {
	c := harness.Shared(t)
	c.NeedInsides("inspects processes on a node")
	node := c.Nodes[0]
	sidecar, status := processStatus(c, node, "memlane-sidecar\x00--identity")
	agent, _ := processStatus(c, node, "memlane-agent")
	const sysNice = "0000000000800000"
	for key, want := range map[string]string{
		"Uid": "47011 47011 47011 47011", "NoNewPrivs": "1", "Seccomp": "2", "CapEff": sysNice, "CapPrm": sysNice, "CapBnd": sysNice,
	} {
		if status[key] != want {
			t.Errorf("the sidecar's %s is %q, want %q", key, status[key], want)
		}
	}

	for _, path := range []string{"/run/containerd/containerd.sock", "/run/secrets/kubernetes.io/serviceaccount/token"} {
		inAgent, inSidecar := "/proc/"+agent+"/root"+path, "/proc/"+sidecar+"/root"+path
		if _, err := c.OnNode(node, "stat", inAgent); err != nil {
			t.Errorf("the agent lacks %s, so this test looks in the wrong place: %v", path, err)
		}
		if _, err := c.OnNode(node, "stat", inSidecar); err == nil {
			t.Errorf("the sidecar's container has %s", path)
		}
		// With hostPID, the sidecar sees the agent's process too.
		_, err := c.OnNode(node, "setpriv", "--reuid=47011", "--regid=47011", "--clear-groups", "stat", inAgent)
		if err == nil || !strings.Contains(err.Error(), "Permission denied") {
			t.Errorf("the sidecar's user looking for the agent's %s got %v", path, err)
		}
		// The device plugin, and what `kubectl exec` starts beside the sidecar, have the agent's own uid.
		_, err = c.OnNode(node, "setpriv", "--inh-caps=-all", "--bounding-set=-all,+chown,+setgid,+setpcap,+setuid,+sys_nice", "stat", inAgent)
		if err == nil || !strings.Contains(err.Error(), "Permission denied") {
			t.Errorf("another root process of the pod looking for the agent's %s got %v", path, err)
		}
	}
}
