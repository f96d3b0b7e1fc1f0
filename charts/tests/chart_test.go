// Package tests checks what the chart renders, which needs no cluster.
package tests

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/operator/keyring"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectText(t *testing.T, what string, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%s: got %q, want %q", what, fmt.Sprint(got), want)
	}
}

// render fails with what Helm said.
func render(t *testing.T, args ...string) (string, error) {
	helms, _ := filepath.Glob("../../.tools/helm-*/bin/helm")
	if len(helms) == 0 {
		dsatest.CannotRun(t, "Helm is not in .tools; with micromamba on PATH, `make test-go` installs it")
	}
	var complaint strings.Builder
	helm := exec.CommandContext(t.Context(), helms[len(helms)-1], append([]string{"template", "../memlane", "--show-only", "templates/node.yaml"}, args...)...)
	helm.Stderr = &complaint
	rendered, err := helm.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &complaint)
	}
	return string(rendered), err
}

// nodePods returns the pod of each DaemonSet that the chart renders, by the DaemonSet's name.
func nodePods(t *testing.T, args ...string) map[string]corev1.PodSpec {
	rendered, err := render(t, args...)
	must(t, err)
	pods := map[string]corev1.PodSpec{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var set appsv1.DaemonSet
		must(t, yaml.UnmarshalStrict([]byte(document), &set))
		pods[set.Name] = set.Spec.Template.Spec
	}
	return pods
}

func TestTheSidecarsResourcesCoverItsPool(t *testing.T) {
	for values, want := range map[string]string{
		"node.slots=110":                            "--memory=8589934592 --hugepages=off 9472Mi 0",
		"node.pool.size=1.5 GiB":                    "--memory=1610612736 --hugepages=off 2816Mi 0",
		"node.pool.size=2147483648":                 "--memory=2147483648 --hugepages=off 3328Mi 0",
		"node.pool.size=2G,node.pool.hugepages=1Gi": "--memory=2000000000 --hugepages=auto 3188Mi 1Gi",

		"node.pool.hugepages=2Gi,node.pool.hugepagesOnly=true": "--memory=2147483648 --hugepages=required 1280Mi 2Gi",
	} {
		sidecar := nodePods(t, "--set", values)["memlane-node"].Containers[0]
		flags := slices.DeleteFunc(sidecar.Args, func(arg string) bool {
			return !strings.HasPrefix(arg, "--memory") && !strings.HasPrefix(arg, "--hugepages")
		})
		pages := sidecar.Resources.Limits["hugepages-2Mi"]
		if got := fmt.Sprintf("%s %s %s", strings.Join(flags, " "), sidecar.Resources.Limits.Memory(), &pages); got != want {
			t.Errorf("%s gave %q, want %q", values, got, want)
		}
	}
}

func TestAGroupCanHaveItsOwnShare(t *testing.T) {
	pods := nodePods(t, "--set", "nodeGroups.own.nodeLabel=team=one,nodeGroups.own.pool.sharePercent=100")
	for name, want := range map[string]string{"memlane-node": "--share=80", "memlane-node-own": "--share=100"} {
		if args := pods[name].Containers[0].Args; !slices.Contains(args, want) {
			t.Errorf("%s has %q, without %s", name, args, want)
		}
	}
}

func TestEveryNodeBelongsToExactlyOneGroup(t *testing.T) {
	pods := nodePods(t, "--values", "../memlane/values-dsa.yaml", "--set", "nodeGroups.large.nodeLabel=size=large")
	for nodeLabels, want := range map[string]string{
		"":                               "memlane-node",
		"memlane.io/dsa=false":           "memlane-node",
		"memlane.io/dsa=true":            "memlane-node-dsa",
		"size=large":                     "memlane-node-large",
		"memlane.io/dsa=true,size=large": "memlane-node-dsa",
	} {
		node, err := labels.ConvertSelectorToLabelsMap(nodeLabels)
		must(t, err)
		var got []string
		for name, pod := range pods {
			term := pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0]
			if !slices.ContainsFunc(term.MatchExpressions, func(rule corev1.NodeSelectorRequirement) bool {
				requirement, err := labels.NewRequirement(rule.Key, selection.Operator(strings.ToLower(string(rule.Operator))), rule.Values)
				must(t, err)
				return !requirement.Matches(node)
			}) {
				got = append(got, name)
			}
		}
		if !slices.Equal(got, []string{want}) {
			t.Errorf("a node with %q gets %v, want %s", nodeLabels, got, want)
		}
	}
	for name, pod := range pods {
		privileged := slices.ContainsFunc(pod.Containers, func(container corev1.Container) bool {
			return container.SecurityContext.Privileged != nil
		})
		if privileged != (name == "memlane-node-dsa") {
			t.Errorf("%s has a privileged container: %t", name, privileged)
		}
	}
}

func TestWrongValuesAreRefusedWithTheirCause(t *testing.T) {
	for values, want := range map[string]string{
		"gateway.enabled=null":                     "missing property 'enabled'",
		"node.pool.sise=1Gi":                       "sise",
		"node.pool.size=512m":                      `node.pool.size is "512m"`,
		"node.pool.size=8":                         "give it a unit",
		"node.pool.hugepages=1024":                 "not a number of pages",
		"node.pool.hugepages=16Gi":                 "raise pool.size",
		"node.pool.hugepagesOnly=true":             "set pool.hugepages",
		"node.dsa.provision.enabled=true":          "set both",
		"node.resources.sidecar.limits.memory=1Gi": "follows from the pool",
		"node.dsa.provision.maxTransfer=2G":        "a power of two",
		"node.dsa.provision.maxTransfer=2Ki":       "4Ki or more",
		"operator.unusedPolicyGrace=9999999h":      "to 1000000h",
		"gateway.resources.limits.memory=64Mi":     "128Mi or more",
		"nodeGroups.big.pool.size=64Gi":            "nodeLabel",
		"onlyNodeGroups=true":                      "no node would run memlane",
	} {
		if _, err := render(t, "--set", values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", values, err, want)
		}
	}
}

func TestTheChartAllowsExactlyTheCertificateLifetimesThatTheOperatorDoes(t *testing.T) {
	for lifetime, want := range map[time.Duration]string{
		keyring.ShortestLifetime - time.Second: "operator.certificateLifetime is",
		keyring.ShortestLifetime:               "<nil>",
	} {
		_, err := render(t, "--set", "operator.certificateLifetime="+lifetime.String())
		expectText(t, lifetime.String(), err, want)
	}
}

func TestTheChartGivesTheSidecarItsCollector(t *testing.T) {
	pod := nodePods(t, "--set-json", `telemetry.otlp={"endpoint": "https://c:4317", "protocol": "grpc",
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
