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

func TestTheChartGivesTheSidecarItsCollector(t *testing.T) {
	c := harness.Connect(t)
	pod := nodePods(c, "--set-json", `telemetry.otlp={"endpoint": "https://c:4317", "protocol": "grpc",
		"intervalMs": 2000000, "caSecret": "ca", "resourceAttributes": {"team": "a b,$(c)"}}`)["memlane-node"]
	variables := map[string]string{}
	for _, variable := range pod.Containers[0].Env {
		variables[variable.Name] = variable.Value
	}
	for name, want := range map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT":    "https://c:4317",
		"OTEL_EXPORTER_OTLP_PROTOCOL":    "grpc",
		"OTEL_METRIC_EXPORT_INTERVAL":    "2000000",
		"OTEL_EXPORTER_OTLP_CERTIFICATE": "/etc/memlane-otlp/ca.crt",
		"OTEL_RESOURCE_ATTRIBUTES":       "k8s.node.name=$(NODE_NAME),team=a%20b%2C%24%28c%29",
	} {
		if variables[name] != want {
			t.Errorf("%s is %q, want %q", name, variables[name], want)
		}
	}
	expectText(t, "the mounts", fmt.Sprint(pod.Containers[0].VolumeMounts), "/etc/memlane-otlp")
}
