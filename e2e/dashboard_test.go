//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"memlane.io/memlane/e2e/harness"
)

// The steps in the browser are in web/browser/cluster.test.ts.
func TestDashboardInChromium(t *testing.T) {
	c := harness.Shared(t)
	needNPM(t)
	ns := c.Namespace()
	server, caller := harness.Server("detector", c.Nodes[0]), harness.Client("camera", c.Nodes[0])
	server.Program, caller.Program = []string{"observed.py", "serve", "detector"}, []string{"observed.py", "call", "detector"}
	ns.Create(server)
	camera := ns.Create(caller)

	editor, reader, stranger := "<img src=x onerror=alert(1)>", ns.Name+"-reader", ns.Name+"-stranger"
	grant(t, c, "", "memlane-editor", editor)
	grant(t, c, ns.Name, "memlane-viewer", reader)
	grant(t, c, "", "memlane-sign-in", reader)
	grant(t, c, "", "memlane-sign-in", stranger)

	settings := []string{
		"NAMESPACE=" + ns.Name, "NODE_NAME=" + c.Nodes[0],
		"EDITOR_ADDRESS=" + openDashboard(t, c, kubeconfigOf(t, c, editor)),
		"READER_ADDRESS=" + openDashboard(t, c, kubeconfigOf(t, c, reader)),
		"STRANGER_ADDRESS=" + openDashboard(t, c, kubeconfigOf(t, c, stranger)),
	}
	camera.Await()
	browse(t, c, "cluster", settings...)
}

func needNPM(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("npm"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("cannot run: npm, which comes with Node.js, is not on PATH")
	}
}

// browse runs one of the files in web/browser, with some variables.
func browse(t *testing.T, c *harness.Cluster, project string, settings ...string) {
	t.Helper()
	browser := exec.CommandContext(t.Context(), "npm", "--prefix", c.Path("web"), "test", "--", "--project", project)
	browser.Env = append(append(os.Environ(), "NO_COLOR=1"), settings...)
	output, err := browser.CombinedOutput()
	t.Logf("%s", output)
	c.Must(err)
}

// grant binds a ClusterRole to a user in a namespace, or everywhere if that is empty.
func grant(t *testing.T, c *harness.Cluster, namespace, role, user string) {
	t.Helper()
	name := metav1.ObjectMeta{Namespace: namespace, GenerateName: "e2e-dashboard-"}
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}
	roleRef := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}
	if namespace != "" {
		c.Must(c.Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: name, Subjects: subjects, RoleRef: roleRef}))
		return
	}
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: name, Subjects: subjects, RoleRef: roleRef}
	c.Must(c.Create(t.Context(), binding))
	t.Cleanup(func() { c.Run("kubectl", "delete", "clusterrolebinding", binding.Name) })
}

// kubeconfigWith is a copy of the tests' own, with other credentials.
func kubeconfigWith(t *testing.T, c *harness.Cluster, change func(*clientcmdapi.AuthInfo)) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	c.Must(err)
	c.Must(clientcmd.ResolveLocalPaths(config))
	change(config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo])
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	c.Must(clientcmd.WriteToFile(*config, kubeconfig))
	return kubeconfig
}

func kubeconfigOf(t *testing.T, c *harness.Cluster, user string) string {
	t.Helper()
	return kubeconfigWith(t, c, func(credentials *clientcmdapi.AuthInfo) { credentials.Impersonate = user })
}

// openDashboard runs `memlane dashboard` until the test ends, and returns its address.
func openDashboard(t *testing.T, c *harness.Cluster, kubeconfig string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), c.Path("bin/memlane"), "dashboard", "--no-browser", "--kubeconfig", kubeconfig)
	command.Stderr = t.Output()
	output, err := command.StdoutPipe()
	c.Must(err)
	c.Must(command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), "#token=") {
			return strings.TrimSpace(lines.Text())
		}
	}
	t.Fatal("`memlane dashboard` printed no address")
	return ""
}
