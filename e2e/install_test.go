//go:build e2e

package e2e

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"memlane.io/memlane/e2e/harness"
)

// One test, because each installation takes a while.
func TestTheDefaultInstallation(t *testing.T) {
	c := harness.Connect(t)
	c.Install()

	t.Run("passes helm test", func(t *testing.T) {
		harness.Connect(t).Run("helm", "test", harness.Release, "--namespace", harness.System)
	})

	t.Run("runs the sample chart in a restricted namespace", func(t *testing.T) {
		c := harness.Connect(t)
		ns := c.Namespace()
		c.Run("helm", "install", "sample", c.Path("charts/sample"), "--namespace", ns.Name,
			"--values", c.Path("dist/images/memlane-python.yaml"), "--wait", "--timeout", harness.Patience.String())
		call := regexp.MustCompile(`(?m)^120 MiB to sample-server-\S+ in .*: shared, 0 copies, 4 KiB pages$`)
		c.Eventually("the sample's calls", func() error {
			logs, err := ns.Pods("sample-client")[0].Logs()
			if strings.Contains(logs, "failed") {
				t.Fatal(logs)
			}
			return errors.Join(err, harness.Expect(len(call.FindAllString(logs, 2)) == 2, "it printed %q", logs))
		})
	})

	t.Run("fails no HTTP call as a node's pod is replaced", expectNoHTTPCallToFailAsAGatewayIsReplaced)

	t.Run("uninstalls", func(t *testing.T) {
		c := harness.Connect(t)
		if before := leftInCluster(c); !strings.Contains(before, "mutatingwebhookconfiguration") {
			t.Fatalf("while it is installed the search finds only %q", before)
		}
		t.Run("leaving no object but the CRDs", func(t *testing.T) {
			c := harness.Connect(t)
			c.Uninstall()
			c.Eventually("every object to go", func() error {
				left := leftInCluster(c)
				return harness.Expect(left == "", "%s is left", left)
			})
			c.Run("kubectl", "get", "crd", "offloadpolicies.memlane.io", "offloadnodes.memlane.io", "benchmarkruns.memlane.io")
		})
		t.Run("leaving no process or socket", func(t *testing.T) {
			c := harness.Connect(t)
			for _, node := range c.Nodes {
				if pid, status := processStatus(c, node, "memlane-"); pid != "" {
					t.Errorf("%s still runs on %s", status["Name"], node)
				}
				for _, directory := range []string{"/run/memlane", "/var/lib/kubelet/device-plugins"} {
					c.Must(filepath.WalkDir(c.NodeRoot(node)+directory, func(path string, entry fs.DirEntry, err error) error {
						if err == nil && entry.Type() == fs.ModeSocket && entry.Name() != "kubelet.sock" {
							t.Errorf("%s is left on %s", path, node)
						}
						return err
					}))
				}
			}
		})
	})
}

func leftInCluster(c *harness.Cluster) string {
	return c.Run("kubectl", "get", "--namespace", harness.System, "--selector", "app.kubernetes.io/name=memlane", "--output", "name",
		"pods,daemonsets,deployments,services,secrets,serviceaccounts,roles,rolebindings,poddisruptionbudgets,leases,"+
			"clusterroles,clusterrolebindings,mutatingwebhookconfigurations")
}
