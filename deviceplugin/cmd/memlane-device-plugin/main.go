// Command memlane-device-plugin offers the kubelet a node's IPC slots and DSA work queues.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"

	"memlane.io/memlane/deviceplugin"
	"memlane.io/memlane/deviceplugin/provision"
	"memlane.io/memlane/operator/api/health"
)

func main() {
	if err := run(os.Args[1:]); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "memlane-device-plugin:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	config, healthAddress, err := parse(args)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	plugin := deviceplugin.New(config)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return health.Serve(ctx, healthAddress, plugin.Ready) })
	plugin.Run(ctx)
	return tasks.Wait()
}

func parse(args []string) (c deviceplugin.Config, healthAddress string, err error) {
	flags := pflag.NewFlagSet("memlane-device-plugin", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&c.KubeletDir, "kubelet-dir", "/var/lib/kubelet/device-plugins", "where the kubelet's socket is")
	flags.StringVar(&c.SocketDir, "socket-dir", "/run/memlane", "the host directory of the sidecar's socket, which a slot mounts")
	flags.IntVar(&c.Slots, "slots", 110, "how many slots bring no queue; each shared queue adds its own")
	podEnv := flags.StringArray("pod-env", nil, "a `NAME=VALUE` for every container that has a slot; repeat it for more")
	flags.StringVar(&c.PreloadDir, "preload-dir", "", "the host directory for pods' preload libraries, which must allow execution; empty offers none")
	flags.StringVar(&c.PreloadFrom, "preload-from", "/usr/local/lib/memlane", "where those libraries are in this container")
	flags.StringVar(&healthAddress, "health-address", ":9442", "where /healthz and /readyz answer")

	flags.BoolVar(&c.DSA, "dsa", false, "offer DSA queues, which needs a privileged container")
	flags.IntVar(&c.PodsPerQueue, "pods-per-queue", 32, "the most containers that get one shared queue")
	flags.IntVar(&c.ReservedPerQueue, "reserved-per-queue", 0, "how many of those must ask for memlane.io/dsa-shared (default a quarter)")
	flags.BoolVar(&c.SlotQueues, "slot-queues", true, "let slots bring a shared queue")
	flags.StringVar(&c.Sysfs, "sysfs", "/sys", "the sysfs root; any other is also given to pods, at the same path")
	flags.StringVar(&c.Dev, "dev", "/dev", "where the host's /dev is")
	flags.StringVar(&c.NodeDir, "node-dir", "/run/memlane-devices", "the host directory for pods' device nodes")
	flags.StringVar(&c.CDIDir, "cdi-dir", "/var/run/cdi", "where the container runtime reads CDI files; empty turns CDI off")
	flags.StringVar(&c.QueueDir, "queue-dir", "/run/memlane-queues", "where the sidecar's device nodes and the agent's report go")
	flags.StringVar(&c.StateDir, "state-dir", "/var/lib/memlane", "where the names of queues are kept across reboots")
	flags.StringVar(&c.Sidecar, "sidecar", "memlane-sidecar", "the program that tests a queue")
	flags.IntVar(&c.SidecarUID, "sidecar-uid", 47011, "the sidecar's user")
	flags.DurationVar(&c.ScanInterval, "scan-interval", 2*time.Second, "how often sysfs is read")
	flags.DurationVar(&c.ProbeInterval, "probe-interval", 30*time.Second, "how often a shared or failed queue is sent a no-op")

	var settings provision.Settings
	maxTransfer := resource.QuantityValue{Quantity: resource.MustParse("2Gi")}
	provisions := flags.Bool("provision", false, "configure and enable the devices that have no enabled queue")
	flags.StringSliceVar(&settings.Devices, "provision-devices", nil, "only these devices, such as dsa0,dsa2")
	flags.IntVar(&settings.Shared, "shared-queues", 1, "shared queues for each device")
	flags.IntVar(&settings.Dedicated, "dedicated-queues", 0, "dedicated queues for each device")
	flags.BoolVar(&settings.BlockOnFault, "block-on-fault", true, "let descriptors wait for missing pages, where the device can")
	flags.Var(&maxTransfer, "max-transfer", "the most bytes in one descriptor, up to the device's limit")
	flags.StringVar(&settings.AccelConfig, "accel-config", "accel-config", "the program that configures devices")

	if err := flags.Parse(args); err != nil {
		return c, "", err
	}
	if flags.NArg() > 0 {
		return c, "", fmt.Errorf("%q is not a flag; write a switch as --name=false", flags.Arg(0))
	}
	if !flags.Changed("reserved-per-queue") {
		c.ReservedPerQueue = (c.PodsPerQueue + 3) / 4
	}
	if *provisions {
		settings.MaxTransfer = maxTransfer.Value()
		c.Provision = &settings
	}
	c.PodEnv = map[string]string{}
	for _, setting := range *podEnv {
		name, value, found := strings.Cut(setting, "=")
		if !found || name == "" {
			return c, "", fmt.Errorf("--pod-env %q is not NAME=VALUE", setting)
		}
		c.PodEnv[name] = value
	}
	return c, healthAddress, c.Validate()
}
