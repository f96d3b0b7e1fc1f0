//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/admin"
)

// A new sidecar revokes such a channel unless it has both policies before either end is identified.
func TestASharedChannelAcrossNamespacesOutlivesTheAgentAndTheSidecarWithoutTheAPIServer(t *testing.T) {
	harness.Connect(t).NeedInsides("ends containers behind the API server's back")
	c := harness.Exclusive(t)
	node, home, away := c.Nodes[1], c.Namespace(), c.Namespace()
	serving, calling := policyFor(home, "detector"), policyFor(away, "camera")
	c.Must(errors.Join(c.Create(t.Context(), serving), c.Create(t.Context(), calling)))
	patchPolicy(c, serving, fmt.Sprintf(`{"delivery": "shared", "allow": [{"namespace": %q, "serviceAccount": "default"}]}`, away.Name))
	patchPolicy(c, calling, `{"delivery": "shared"}`)
	home.Create(harness.Server("detector", node))
	spec := harness.Client("camera", node)
	spec.Program = []string{"traffic.py", home.Name + "/detector"}
	load := traffic{away.Start(spec)}
	load.flows(t)

	// The socket's own path is too long to connect to, and so is the test's directory.
	short, err := os.MkdirTemp("", "admin") //nolint:usetesting
	c.Must(err)
	defer os.RemoveAll(short)
	pod, socket := c.NodePod(node), short+"/admin.sock"
	c.Must(os.Symlink(fmt.Sprintf("%s/var/lib/kubelet/pods/%s/volumes/kubernetes.io~empty-dir/admin/admin.sock", c.NodeRoot(node), pod.UID), socket))
	awaitChannel := func(formerPID int) (pid int, id string) {
		c.Eventually("a sidecar to have both ends of the channel", func() error {
			status, err := admin.NewClient(socket).Status(t.Context())
			channels := slices.DeleteFunc(status.Value.Channels, func(channel admin.ChannelStatus) bool {
				return channel.Client.Namespace != away.Name || channel.State != admin.ChannelStateOpen || channel.Delivery != "shared"
			})
			if pid = status.Value.PID; err != nil || pid == formerPID || len(channels) != 1 {
				return errors.Join(err, fmt.Errorf("sidecar %d has %+v", pid, channels))
			}
			id = channels[0].ID
			return nil
		})
		return pid, id
	}
	pid, before := awaitChannel(0)

	start := c.Stop("apiserver")
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name != "device-plugin" {
			id := strings.TrimPrefix(container.ContainerID, "containerd://")
			_, err := c.OnNode(node, "ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "KILL", id)
			c.Must(err)
		}
	}
	if _, after := awaitChannel(pid); after != before {
		t.Errorf("channel %s was replaced by %s", before, after)
	}
	start()
	load.flows(t)
	c.AwaitWebhook()
}
