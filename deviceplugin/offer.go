package deviceplugin

import (
	"cmp"
	"fmt"
	"slices"

	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"memlane.io/memlane/deviceplugin/sysfs"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// seat is what one device ID stands for. The ID spells out its queue, so no restart can move a
// seat to another queue, and a queue never has more pods than seats.
type seat struct {
	id      string
	healthy bool
	numa    []int64
	// Nil for a slot that brings no queue.
	queue *queue
}

// offer is the seats of each resource.
type offer map[string][]seat

func newOffer(config *Config, queues []queue) offer {
	seats := offer{}
	add := func(resource string, s seat) { seats[resource] = append(seats[resource], s) }
	// The topology manager counts only devices that have a topology, once any has. A plain slot
	// suits every NUMA node, and must say so.
	var anywhere []int64
	for _, q := range queues {
		var numa []int64
		if q.NUMANode >= 0 {
			numa = []int64{q.NUMANode}
		}
		if q.Mode == sysfs.Dedicated {
			add(v1alpha1.ResourceDSADedicated, seat{q.Name, q.problem == nil, numa, &q})
			continue
		}
		if numa != nil && anywhere == nil && config.slotsPerQueue() > 0 {
			anywhere = sysfs.NUMANodes(config.Sysfs)
		}
		for n := range config.PodsPerQueue {
			if n < config.slotsPerQueue() {
				// Healthy whatever its queue does: the pod can copy on the CPU.
				add(v1alpha1.ResourceIPC, seat{fmt.Sprintf("slot-%s-%d", q.Name, n), true, numa, &q})
			} else {
				add(v1alpha1.ResourceDSAShared, seat{fmt.Sprintf("%s-%d", q.Name, n), q.problem == nil, numa, &q})
			}
		}
	}
	for n := range config.Slots {
		add(v1alpha1.ResourceIPC, seat{fmt.Sprintf("slot-%d", n), true, anywhere, nil})
	}
	return seats
}

func (s seat) device() *kubelet.Device {
	device := &kubelet.Device{ID: s.id, Health: kubelet.Unhealthy}
	if s.healthy {
		device.Health = kubelet.Healthy
	}
	if len(s.numa) > 0 {
		device.Topology = &kubelet.TopologyInfo{}
		for _, node := range s.numa {
			device.Topology.Nodes = append(device.Topology.Nodes, &kubelet.NUMANode{ID: node})
		}
	}
	return device
}

// rank is lower for a better seat. A failed queue beats none: the pod then says why it copies on
// the CPU, and offloads again when the queue recovers.
func (s seat) rank() int {
	switch {
	case s.queue == nil:
		return 2
	case s.queue.problem == nil:
		return 0
	case s.queue.sighting.enabled:
		return 1
	default:
		return 3
	}
}

// prefer picks size of the available seats, spreading pods over devices and queues.
func prefer(seats []seat, available, required []string, size int) []string {
	// Keyed by the names of queues and of devices.
	free, picked := map[string]int{}, map[string]int{}
	names := func(s seat) (queue, device string) {
		if s.queue == nil {
			return "", ""
		}
		return s.queue.Name, s.queue.Device
	}
	count := func(tally map[string]int, s seat) {
		queue, device := names(s)
		tally[queue]++
		tally[device]++
	}
	var candidates []seat
	for _, s := range seats {
		if slices.Contains(required, s.id) {
			count(picked, s)
		} else if slices.Contains(available, s.id) {
			count(free, s)
			candidates = append(candidates, s)
		}
	}
	chosen := slices.Clone(required)
	for len(chosen) < size && len(candidates) > 0 {
		best := slices.MinFunc(candidates, func(a, b seat) int {
			queueA, deviceA := names(a)
			queueB, deviceB := names(b)
			return cmp.Or(a.rank()-b.rank(),
				picked[queueA]-picked[queueB], picked[deviceA]-picked[deviceB],
				free[queueB]-free[queueA], free[deviceB]-free[deviceA])
		})
		count(picked, best)
		chosen = append(chosen, best.id)
		candidates = slices.DeleteFunc(candidates, func(s seat) bool { return s.id == best.id })
	}
	return chosen
}
