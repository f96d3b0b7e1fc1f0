package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const (
	// System is the namespace that memlane is installed in.
	System = "memlane-system"
	// Release is the name of the Helm release.
	Release = "memlane"

	standardHugepages = 768 << 20
)

// installed remembers the release's Helm arguments, so that tests which want the same share one installation.
var installed struct {
	sync.Mutex
	known bool
	args  []string
}

// StandardValues returns the Helm arguments of the installation that most tests use.
func (c *Cluster) StandardValues() []string {
	args := []string{"--set", "node.maxUnavailable=100%,gateway.drainSeconds=0,telemetry.prometheus.enabled=true"}
	if c.hugepages {
		args = append(args, "--set", fmt.Sprint("node.pool.hugepages=", standardHugepages))
	}
	return args
}

// Install installs or upgrades memlane with the chart's defaults and the given Helm arguments, and
// waits until the old pods have gone and annotated ones are admitted.
func (c *Cluster) Install(helmArgs ...string) {
	c.t.Helper()
	installed.Lock()
	defer installed.Unlock()
	if installed.known && slices.Equal(installed.args, helmArgs) {
		return
	}
	installed.known = false
	output, err := c.Try("helm", append([]string{
		"upgrade", "--install", Release, c.Path("charts/memlane"), "--namespace", System, "--create-namespace",
		"--reset-values", "--values", c.Path("dist/images/memlane.yaml"), "--values", c.Path("dist/images/memlane-envoy.yaml"),
		"--wait", "--timeout", Patience.String(),
	}, helmArgs...)...)
	if err != nil {
		c.describe(System)
		c.t.Fatal(err, output)
	}
	c.awaitOldPodsGone()
	c.AwaitWebhook()
	installed.known, installed.args = true, helmArgs
}

// AwaitWebhook waits until annotated pods are admitted.
func (c *Cluster) AwaitWebhook() {
	c.t.Helper()
	c.Eventually("the webhook to answer", func() error {
		pod := (&Namespace{System, c}).Build(Client("probe", ""))
		return c.Create(context.Background(), pod, client.DryRunAll)
	})
}

// awaitOldPodsGone waits for the pods that an upgrade replaced, which Helm does not.
func (c *Cluster) awaitOldPodsGone() {
	c.t.Helper()
	c.Eventually("the last upgrade's pods to go", func() error {
		var pods corev1.PodList
		err := c.List(context.Background(), &pods, client.InNamespace(System))
		ending := slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		return errors.Join(err, Expect(!ending, "some are still ending"))
	})
}

// Uninstall removes memlane, if it is installed.
func (c *Cluster) Uninstall() {
	c.t.Helper()
	installed.Lock()
	defer installed.Unlock()
	installed.known = false
	c.Run("helm", "uninstall", Release, "--namespace", System, "--ignore-not-found", "--cascade", "foreground",
		"--wait", "--timeout", Patience.String())
}

// Path returns the absolute path of one of the repository's files.
func (c *Cluster) Path(relative string) string {
	return filepath.Join(c.Root, relative)
}

// Image returns the full name that `make images` gave to memlane or memlane-python.
func (c *Cluster) Image(name string) string {
	c.t.Helper()
	var values struct {
		Image struct{ Repository, Tag string }
	}
	content, err := os.ReadFile(c.Path("dist/images/" + name + ".yaml"))
	c.Must(err)
	c.Must(yaml.Unmarshal(content, &values))
	return values.Image.Repository + ":" + values.Image.Tag
}

// describe logs what helps to understand a failure in a namespace.
func (c *Cluster) describe(namespace string) {
	for _, args := range [][]string{
		{"get", "pods", "--output", "wide"},
		{"get", "events", "--field-selector", "type=Warning,reason!=MissingClusterDNS"},
		{"logs", "--selector", "app.kubernetes.io/name", "--all-containers", "--prefix", "--tail", "15", "--ignore-errors"},
	} {
		output, err := c.Try("kubectl", append(args, "--namespace", namespace, "--request-timeout", "20s")...)
		if err != nil {
			output += err.Error()
		}
		c.t.Logf("kubectl %s in %s:\n%s", args[0], namespace, output)
	}
}
