// Command memlane-agent joins a node's sidecar to Kubernetes.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"memlane.io/memlane/operator/agent"
	"memlane.io/memlane/operator/api/health"
)

func main() {
	if err := run(os.Args[1:]); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "memlane-agent:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	// The pod's containers see each other's processes, and all start as root. Any of them could
	// otherwise reach the token and containerd's socket through /proc/PID/root.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot hide the agent's files from other processes: %w; allow prctl in its seccomp profile", err)
	}

	var c agent.Config
	flags := pflag.NewFlagSet("memlane-agent", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&c.Node, "node", os.Getenv("NODE_NAME"), "this node's name (default $NODE_NAME)")
	flags.StringVar(&c.AdminSocket, "admin-socket", "/run/memlane-admin/admin.sock", "the sidecar's admin socket")
	flags.StringVar(&c.CRISocket, "cri-socket", "/run/containerd/containerd.sock", "the container runtime's socket")
	flags.StringVar(&c.StateDir, "state-dir", "/var/lib/memlane-agent", "where pods and policies are kept, for a restart while the API server is down")
	flags.StringVar(&c.DeviceReport, "device-report", "/run/memlane-queues/report.json", "the device plugin's report")
	flags.StringVar(&c.Proc, "proc", "/proc", "the proc file system of the sidecar's PID namespace")
	var gateway agent.GatewayConfig
	gateway.AddFlags(flags)
	var exporter agent.Exporter
	exporter.AddFlags(flags)
	healthAddress := flags.String("health-address", ":9441", "where /healthz and /readyz answer")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; see --help", flags.Arg(0))
	}
	if c.Node == "" {
		return errors.New("the node has no name; set NODE_NAME from spec.nodeName, or give --node")
	}

	klog.SetSlogLogger(slog.Default())
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	access, err := config.GetConfig()
	if err != nil {
		return fmt.Errorf("%w; mount a service account's token, or set KUBECONFIG", err)
	}
	api, err := agent.NewClient(access)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	a := agent.New(c, api)
	if err := a.UseGateway(gateway); err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return health.Serve(ctx, *healthAddress, a.Ready) })
	tasks.Go(func() error { return a.Run(ctx) })
	tasks.Go(func() error { return exporter.Run(ctx, access, c.AdminSocket) })
	return tasks.Wait()
}
