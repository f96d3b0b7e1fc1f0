// Package harness gives end-to-end tests a cluster with memlane installed, and pods to run Python in.
//
// It uses the cluster that $KUBECONFIG names. When that is the repository's own, e2e/cluster/cluster
// also sets $MEMLANE_CLUSTER, through which tests reach the inside of the nodes.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// Patience is how long anything may take. It is generous, because only benchmarks judge speed.
const Patience = 2 * time.Minute

// Cluster is one test's handle on the cluster. Its methods fail the test on an error.
type Cluster struct {
	*connection
	t testing.TB
}

type connection struct {
	client.Client
	Config     *rest.Config
	Kubeconfig string
	// Nodes are two nodes that accept pods.
	Nodes [2]string
	// Root is the repository's directory.
	Root string

	insides   string
	hugepages bool
}

// Connect returns the cluster as it is, with or without memlane.
func Connect(t testing.TB) *Cluster {
	t.Helper()
	connection, err := connectOnce()
	if err != nil {
		t.Fatal(err)
	}
	return &Cluster{connection, t}
}

// Shared returns the cluster with the standard installation, for a test that keeps to its own
// namespaces and so runs beside others.
func Shared(t *testing.T) *Cluster {
	t.Helper()
	t.Parallel()
	return Exclusive(t)
}

// Exclusive returns the cluster for a test that runs alone, with the standard installation changed by
// the given Helm arguments. The next test gets the installation that it asks for.
func Exclusive(t testing.TB, helmArgs ...string) *Cluster {
	t.Helper()
	c := Connect(t)
	c.Install(append(c.StandardValues(), helmArgs...)...)
	return c
}

var connectOnce = sync.OnceValues(func() (*connection, error) {
	c := &connection{Kubeconfig: os.Getenv("KUBECONFIG"), insides: os.Getenv("MEMLANE_CLUSTER"), hugepages: true}
	if c.Kubeconfig == "" {
		return nil, errors.New("KUBECONFIG is not set; run these tests with `make e2e`")
	}
	types := runtime.NewScheme()
	var rootErr, configErr, err error
	c.Root, rootErr = filepath.Abs("..")
	c.Config, configErr = clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	if err := errors.Join(rootErr, configErr, scheme.AddToScheme(types), v1alpha1.AddToScheme(types)); err != nil {
		return nil, err
	}
	c.Config.QPS = -1
	// The client would log admission warnings, which tests provoke on purpose.
	log.SetLogger(logr.Discard())
	if c.Client, err = client.New(c.Config, client.Options{Scheme: types}); err != nil {
		return nil, err
	}

	var nodes corev1.NodeList
	if err := c.List(context.Background(), &nodes); err != nil {
		return nil, err
	}
	var usable []string
	for _, node := range nodes.Items {
		pages := node.Status.Allocatable["hugepages-2Mi"]
		c.hugepages = c.hugepages && pages.Value() >= standardHugepages
		if len(node.Spec.Taints) == 0 {
			usable = append(usable, node.Name)
		}
	}
	if copy(c.Nodes[:], usable) < 2 {
		return nil, fmt.Errorf("the tests need two nodes without taints, and this cluster has %d", len(usable))
	}
	if c.insides != "" {
		archives, _ := filepath.Glob(filepath.Join(c.Root, "dist/images/*.tar"))
		if _, err := run(context.Background(), c.insides, append([]string{"load"}, archives...)...); err != nil {
			return nil, err
		}
	}
	return c, nil
})

// run returns a command's standard output. Its error includes the standard error.
func run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr, command.WaitDelay = &stderr, time.Second
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %.200s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// Try runs a program on this machine, such as kubectl, and returns its standard output.
func (c *Cluster) Try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	defer cancel()
	return run(ctx, program, args...)
}

// Run is Try for a program that must succeed.
func (c *Cluster) Run(program string, args ...string) string {
	c.t.Helper()
	output, err := c.Try(program, args...)
	if err != nil {
		c.t.Fatal(err, output)
	}
	return output
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Eventually waits until check returns nil, and otherwise fails the test with its last error.
func (c *Cluster) Eventually(what string, check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(Patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
		time.Sleep(300 * time.Millisecond)
	}
}

// Expect returns an error unless the condition holds. It shortens the checks given to Eventually.
func Expect(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// NeedInsides skips a test that reaches into nodes, on any cluster but the repository's own.
func (c *Cluster) NeedInsides(why string) {
	c.t.Helper()
	if c.insides == "" {
		c.t.Skipf("cannot run on a cluster given by a kubeconfig: it %s", why)
	}
}

// NeedHugepages skips a test unless the standard installation has hugepages.
func (c *Cluster) NeedHugepages() {
	c.t.Helper()
	if c.hugepages {
		return
	}
	stop := c.t.Skipf
	if os.Getenv("CI") == "true" {
		stop = c.t.Fatalf
	}
	stop("cannot run: it needs %d MiB of hugepages on every node", standardHugepages>>20)
}

// OnNode runs a command as root inside a node of the repository's cluster, and returns its output.
// The node has this machine's files, apart from /run, /var/lib and /var/log.
func (c *Cluster) OnNode(node string, command ...string) (string, error) {
	c.t.Helper()
	c.NeedInsides("runs commands on a node")
	return c.Try(c.insides, append([]string{"on", node}, command...)...)
}

// NodeRoot returns the path at which this process sees a node's root directory.
func (c *Cluster) NodeRoot(node string) string {
	c.t.Helper()
	c.NeedInsides("uses a node's files")
	return strings.TrimSpace(c.Run(c.insides, "root", node))
}

// Stop kills a component, such as apiserver or node1-kubelet, until start is called or the test ends.
func (c *Cluster) Stop(component string) (start func()) {
	c.t.Helper()
	c.NeedInsides("stops " + component)
	// A leader that ends while the API server is down cannot hand over, which later tests would wait out.
	c.awaitOldPodsGone()
	start = func() { c.Run(c.insides, "start", component) }
	c.t.Cleanup(start)
	c.Run(c.insides, "stop", component)
	return start
}

// NodePod returns memlane's own pod on a node.
func (c *Cluster) NodePod(node string) *Pod {
	c.t.Helper()
	var pods corev1.PodList
	c.Eventually("memlane's pod on "+node, func() error {
		err := c.List(context.Background(), &pods, client.InNamespace(System),
			client.MatchingLabels{"app.kubernetes.io/component": "node"}, client.MatchingFields{"spec.nodeName": node})
		pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !isReady(&pod) })
		return errors.Join(err, Expect(len(pods.Items) == 1, "%d are ready", len(pods.Items)))
	})
	return &Pod{&pods.Items[0], c}
}

// Status returns what a node's sidecar reports.
func (c *Cluster) Status(node string) admin.Status {
	c.t.Helper()
	var status admin.Status
	output := c.Run("kubectl", "exec", "--namespace", System, c.NodePod(node).Name, "--container", "sidecar", "--",
		"memlane", "status", "-o", "json")
	c.Must(json.Unmarshal([]byte(output), &status))
	return status
}
