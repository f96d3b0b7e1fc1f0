package deviceplugin

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const socketDirInPod = "/run/memlane"

// resource answers the kubelet about one extended resource.
type resource struct {
	kubelet.UnimplementedDevicePluginServer
	name   string
	config *Config
	// How many streams the kubelet has open.
	watchers atomic.Int32

	mu    sync.Mutex
	seats []seat
	// Closed and replaced when the seats are.
	changed chan struct{}
}

func newResource(name string, config *Config) *resource {
	return &resource{name: name, config: config, changed: make(chan struct{})}
}

func (r *resource) update(seats []seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.seats, r.changed = seats, make(chan struct{})
}

func (r *resource) current() ([]seat, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seats, r.changed
}

func options() *kubelet.DevicePluginOptions {
	return &kubelet.DevicePluginOptions{GetPreferredAllocationAvailable: true}
}

func (r *resource) GetDevicePluginOptions(context.Context, *kubelet.Empty) (*kubelet.DevicePluginOptions, error) {
	return options(), nil
}

func (r *resource) ListAndWatch(_ *kubelet.Empty, stream kubelet.DevicePlugin_ListAndWatchServer) error {
	r.watchers.Add(1)
	defer r.watchers.Add(-1)
	var sent *kubelet.ListAndWatchResponse
	for {
		seats, changed := r.current()
		list := &kubelet.ListAndWatchResponse{}
		for _, s := range seats {
			list.Devices = append(list.Devices, s.device())
		}
		// The kubelet writes a checkpoint for each list.
		if sent == nil || !proto.Equal(list, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			sent = list
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (r *resource) GetPreferredAllocation(_ context.Context, request *kubelet.PreferredAllocationRequest) (*kubelet.PreferredAllocationResponse, error) {
	seats, _ := r.current()
	response := &kubelet.PreferredAllocationResponse{}
	for _, container := range request.ContainerRequests {
		ids := prefer(seats, container.AvailableDeviceIDs, container.MustIncludeDeviceIDs, int(container.AllocationSize))
		response.ContainerResponses = append(response.ContainerResponses, &kubelet.ContainerPreferredAllocationResponse{DeviceIDs: ids})
	}
	return response, nil
}

func (r *resource) Allocate(_ context.Context, request *kubelet.AllocateRequest) (*kubelet.AllocateResponse, error) {
	seats, _ := r.current()
	response := &kubelet.AllocateResponse{}
	for _, container := range request.ContainerRequests {
		var queues []*queue
		for _, id := range container.DevicesIds {
			at := slices.IndexFunc(seats, func(s seat) bool { return s.id == id })
			if at < 0 {
				return nil, status.Errorf(codes.NotFound, "this node has no %s named %q; create the pod again", r.name, id)
			}
			if q := seats[at].queue; q != nil && !slices.Contains(queues, q) {
				queues = append(queues, q)
			}
		}
		// A container may get a slot and a queue, and the kubelet keeps either one's value of a
		// variable that both set. So each has its own, and the driver prefers the queue's.
		answer, variable := &kubelet.ContainerAllocateResponse{Envs: map[string]string{}}, "MEMLANE_DSA_QUEUES"
		switch r.name {
		case v1alpha1.ResourceIPC:
			answer, variable = r.slot(container.DevicesIds), "MEMLANE_DSA_DEFAULT_QUEUES"
		case v1alpha1.ResourcePreload:
			answer = preloadMounts(r.config)
		}
		r.addQueues(answer, variable, queues)
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}

// slot mounts the socket's directory and not the socket, which a restarted sidecar replaces.
func (r *resource) slot(ids []string) *kubelet.ContainerAllocateResponse {
	answer := &kubelet.ContainerAllocateResponse{
		Envs:        r.config.engineEnv(),
		Mounts:      []*kubelet.Mount{{HostPath: r.config.SocketDir, ContainerPath: socketDirInPod, ReadOnly: true}},
		Annotations: map[string]string{v1alpha1.ContainerSlot: strings.Join(ids, ",")},
	}
	answer.Envs["MEMLANE_SOCKET"] = filepath.Join(socketDirInPod, "memlane.sock")
	if _, err := os.Stat(r.config.Sysfs); err == nil && r.config.Sysfs != realSysfs {
		answer.Mounts = append(answer.Mounts, &kubelet.Mount{HostPath: r.config.Sysfs, ContainerPath: r.config.Sysfs, ReadOnly: true})
	}
	return answer
}

// addQueues gives each node twice. A runtime without CDI silently ignores a CDI device, and one
// with it lets the CDI device replace the plain one.
func (r *resource) addQueues(answer *kubelet.ContainerAllocateResponse, variable string, queues []*queue) {
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
		answer.Devices = append(answer.Devices, &kubelet.DeviceSpec{
			HostPath: filepath.Join(r.config.NodeDir, q.nodeName()), ContainerPath: q.pathInPod(), Permissions: "rw",
		})
		if r.config.CDIDir != "" {
			answer.CdiDevices = append(answer.CdiDevices, &kubelet.CDIDevice{Name: cdiKind + "=" + q.nodeName()})
		}
	}
	if len(names) > 0 {
		answer.Envs[variable] = strings.Join(names, ",")
	}
}
