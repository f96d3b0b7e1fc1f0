//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"memlane.io/memlane/e2e/harness"
)

func TestPrometheusSeesTheCallsOfRestrictedPods(t *testing.T) {
	c := harness.Shared(t)
	ns := c.Namespace()
	ns.Create(harness.Server("detector", c.Nodes[0]))
	py := ns.Create(harness.Client("camera", c.Nodes[0])).Python().Connect("detector")
	for range 3 {
		py.Exchange(mebibyte)
	}

	address := net.JoinHostPort(c.NodePod(c.Nodes[0]).Status.PodIP, "9464")
	py.Run("from urllib.request import urlopen")
	for workload, peer := range map[string]string{"camera": "detector", "detector": "camera"} {
		c.Eventually("the calls of "+workload, func() error {
			var text string
			err := py.Try(&text, "urlopen('http://%s/metrics').read().decode()", address)
			start := fmt.Sprintf(`memlane_calls_total{memlane_namespace=%q,memlane_workload="pod-%s"`, ns.Name, workload)
			_, rest, _ := strings.Cut(text, start)
			line, _, _ := strings.Cut(rest, "\n")
			counted := strings.Contains(line, `memlane_peer_workload="pod-`+peer) && strings.HasSuffix(line, "} 3")
			return harness.Expect(counted, "the sample ends in %q (%v)", line, err)
		})
	}
}
