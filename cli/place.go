package cli

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"memlane.io/memlane/operator/api/admin"
)

const placeRule = `Without a flag that decides it, the command uses a local sidecar if MEMLANE_SOCKET is set or one is
running, and otherwise the kubeconfig's cluster. "kubectl memlane" always means the cluster.`

var (
	localFlags   = []string{"local", "socket", "admin-socket", "channels"}
	clusterFlags = []string{"cluster", "kubeconfig", "context", "namespace", "all-namespaces", "pre", "create", "dry-run"}
)

// place is where a command looks: at a local sidecar, or at a cluster.
type place struct {
	cmd        *cobra.Command
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

// addKubeFlags is for a command that only a cluster can answer.
func addKubeFlags(cmd *cobra.Command) *place {
	p := &place{cmd: cmd}
	cmd.Flags().StringVar(&p.kubeconfig, "kubeconfig", "", "the kubeconfig file (default $KUBECONFIG, else ~/.kube/config)")
	cmd.Flags().StringVar(&p.overrides.CurrentContext, "context", "", "the kubeconfig's context (default its current one)")
	cmd.Flags().StringVarP(&p.overrides.Context.Namespace, "namespace", "n", "", "the namespace (default the context's)")
	// Registering fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("context", p.completeContexts)
	_ = cmd.RegisterFlagCompletionFunc("namespace", p.completeNames(namespaceKind))
	return p
}

// addPlaceFlags is for a command that either can answer.
func addPlaceFlags(cmd *cobra.Command) *place {
	cmd.Flags().Bool("local", false, "use the local sidecar")
	cmd.Flags().Bool("cluster", false, "use the kubeconfig's cluster")
	cmd.Long = strings.TrimSpace(cmd.Long + "\n\n" + placeRule)
	return addKubeFlags(cmd)
}

func (p *place) config() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = p.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &p.overrides)
}

// isCluster applies placeRule. namesPod is whether the arguments already need a cluster.
func (p *place) isCluster(namesPod bool) (bool, error) {
	given := func(name string) bool {
		flag := p.cmd.Flags().Lookup(name)
		return flag != nil && flag.Changed && flag.Value.String() != "false"
	}
	local, cluster := slices.IndexFunc(localFlags, given), slices.IndexFunc(clusterFlags, given)
	switch {
	case local >= 0 && cluster >= 0:
		return false, errors.New("--" + localFlags[local] + " is for a local sidecar and --" + clusterFlags[cluster] + " is for a cluster; give one of them")
	case local >= 0 && namesPod:
		return false, errors.New("--" + localFlags[local] + " is for a local sidecar, which has no pods; leave it out")
	case local >= 0:
		return false, nil
	case cluster >= 0, namesPod, isKubectlPlugin():
		return true, nil
	case os.Getenv("MEMLANE_SOCKET") != "", os.Getenv("MEMLANE_ADMIN_SOCKET") != "", isListening(admin.SocketBeside(admin.DefaultSocket())):
		return false, nil
	}
	// A broken kubeconfig still counts, so that its error is shown.
	_, err := p.config().ClientConfig()
	return !clientcmd.IsEmptyConfig(err), nil
}

// choose gives the cluster, or nil if the command is for a local sidecar.
func (p *place) choose(namesPod bool) (*cluster, error) {
	if isCluster, err := p.isCluster(namesPod); !isCluster {
		return nil, err
	}
	return p.connect()
}

func isListening(socket string) bool {
	connection, err := net.Dial("unix", socket)
	if err == nil {
		_ = connection.Close()
	}
	return err == nil
}

// kubectl runs kubectl-memlane for `kubectl memlane`, and kubectl_complete-memlane to complete it.
func isKubectlPlugin() bool { return strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl") }

// adaptToKubectl makes the help and the completions fit when kubectl runs this program.
func adaptToKubectl(root *cobra.Command, args []string) []string {
	if isKubectlPlugin() {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl memlane"}
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		return append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return args
}
