package deviceplugin

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	ipc       = v1alpha1.ResourceIPC
	shared    = v1alpha1.ResourceDSAShared
	dedicated = v1alpha1.ResourceDSADedicated
)

// rig is the kubelet's side of the protocol, and a made-up node whose queues the real driver probes
// on the device model. A queue has four pods, three of them by slot, and there are two plain slots.
type rig struct {
	kubelet.UnimplementedRegistrationServer
	*testing.T
	dsatest.Tree
	config               Config
	stopPlugin, stopGRPC func()

	mu      sync.Mutex
	plugins map[string]kubelet.DevicePluginClient
	lists   map[string][]*kubelet.Device
}

func newRig(t *testing.T) *rig {
	sidecar, _ := filepath.Abs("../bin/memlane-sidecar")
	if _, err := os.Stat(sidecar); err != nil {
		dsatest.CannotRun(t, "bin/memlane-sidecar is not built; `make test-go` does that")
	}
	// A test's own directory can be too long for a socket's path.
	root, err := os.MkdirTemp("", "plugin") //nolint:usetesting
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(root) })
	in := func(name string) string { return filepath.Join(root, name) }
	r := &rig{T: t, Tree: dsatest.New(t, root)}
	r.config = Config{
		KubeletDir: root, SocketDir: in("run"), Slots: 2, PodEnv: map[string]string{"MEMLANE_DSA_MODEL": "on"},
		DSA: true, Sysfs: r.Sysfs(), Dev: r.Dev(), NodeDir: in("nodes"), CDIDir: in("cdi"), QueueDir: in("queues"),
		StateDir: in("state"), Sidecar: sidecar, SidecarUID: 47011, PodsPerQueue: 4, ReservedPerQueue: 1, SlotQueues: true,
		ScanInterval: 20 * time.Millisecond, ProbeInterval: time.Hour,
	}
	return r
}

// withQueues adds dsa0 with the shared wq0.0 and the dedicated wq0.1.
func (r *rig) withQueues() *rig {
	r.AddDevice("dsa0", 1)
	r.Enable("wq0.0", "shared")
	r.Enable("wq0.1", "dedicated")
	return r
}

func (r *rig) start() *rig {
	r.startKubelet()
	r.startPlugin()
	r.awaitRegistration()
	return r
}

func (r *rig) startKubelet() {
	r.mu.Lock()
	r.plugins, r.lists = map[string]kubelet.DevicePluginClient{}, map[string][]*kubelet.Device{}
	r.mu.Unlock()
	listener, err := net.Listen("unix", filepath.Join(r.Root, "kubelet.sock"))
	r.check(err)
	server := grpc.NewServer()
	kubelet.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	r.stopGRPC = server.Stop
	r.Cleanup(server.Stop)
}

func (r *rig) startPlugin() {
	r.check(r.config.Validate())
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	plugin := New(r.config)
	running.Go(func() { plugin.Run(ctx) })
	r.stopPlugin = func() { cancel(); running.Wait() }
	r.Cleanup(r.stopPlugin)
}

func (r *rig) awaitRegistration() {
	r.eventually("every resource is listed", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.lists) == len(New(r.config).resources)
	})
}

func (r *rig) Register(_ context.Context, request *kubelet.RegisterRequest) (*kubelet.Empty, error) {
	connection, err := grpc.NewClient("unix:"+filepath.Join(r.Root, request.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	plugin := kubelet.NewDevicePluginClient(connection)
	go func() {
		defer connection.Close()
		stream, err := plugin.ListAndWatch(r.Context(), &kubelet.Empty{})
		for err == nil {
			var list *kubelet.ListAndWatchResponse
			if list, err = stream.Recv(); err == nil {
				r.mu.Lock()
				r.plugins[request.ResourceName], r.lists[request.ResourceName] = plugin, list.Devices
				r.mu.Unlock()
			}
		}
	}()
	return &kubelet.Empty{}, nil
}

func (r *rig) resource(name string) (kubelet.DevicePluginClient, []*kubelet.Device) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.plugins[name], r.lists[name]
}

func (r *rig) healthy(resource string) []string {
	_, devices := r.resource(resource)
	var ids []string
	for _, device := range devices {
		if device.Health == kubelet.Healthy {
			ids = append(ids, device.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func (r *rig) awaitHealthy(resource, ids string) {
	r.Helper()
	r.eventually(resource+" has exactly ["+ids+"]", func() bool { return strings.Join(r.healthy(resource), " ") == ids })
}

func (r *rig) allocate(resource string, ids ...string) *kubelet.ContainerAllocateResponse {
	r.Helper()
	plugin, _ := r.resource(resource)
	answer, err := plugin.Allocate(r.Context(), &kubelet.AllocateRequest{
		ContainerRequests: []*kubelet.ContainerAllocateRequest{{DevicesIds: ids}},
	})
	r.check(err)
	return answer.ContainerResponses[0]
}

// fill admits pods of one slot each until none is left, and returns the queue that each got.
func (r *rig) fill() string {
	plugin, _ := r.resource(ipc)
	var queues []string
	for free := r.healthy(ipc); len(free) > 0; {
		answer, err := plugin.GetPreferredAllocation(r.Context(), &kubelet.PreferredAllocationRequest{
			ContainerRequests: []*kubelet.ContainerPreferredAllocationRequest{{AvailableDeviceIDs: free, AllocationSize: 1}},
		})
		r.check(err)
		id := answer.ContainerResponses[0].DeviceIDs[0]
		queues = append(queues, "<"+r.allocate(ipc, id).Envs["MEMLANE_DSA_DEFAULT_QUEUES"]+">")
		free = slices.DeleteFunc(free, func(other string) bool { return other == id })
	}
	return strings.Join(queues, "")
}

func (r *rig) report() report.Report {
	var found report.Report
	r.check(statefile.Load(filepath.Join(r.config.QueueDir, "report.json"), report.Version, &found))
	return found
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}
