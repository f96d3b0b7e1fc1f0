package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"memlane.io/memlane/deviceplugin/provision"
	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/deviceplugin/sysfs"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/statefile"
)

const (
	memoryFile    = "queues.json"
	memoryVersion = 1
)

// queue is a user queue that is enabled or once was. It is never forgotten, because the kubelet
// rejects a pod whose device IDs do not come back. A change of mode makes it another queue.
type queue struct {
	Name     string     `json:"name"`
	Mode     sysfs.Mode `json:"mode"`
	Device   string     `json:"device"`
	NUMANode int64      `json:"numaNode"`

	sighting sighting
	// Nil if the queue works.
	problem  *report.Problem
	probedAt time.Time
}

// sighting is what can be learned without opening a queue. A change calls for a new probe.
type sighting struct {
	enabled     bool
	deviceState string
	// The device number of the host's node, or 0 if there is none.
	number uint64
}

// inventory follows a node's queues.
type inventory struct {
	config      *Config
	prober      prober
	provisioner *provision.Provisioner
	queues      []queue
}

func newInventory(config *Config) *inventory {
	inv := &inventory{config: config, prober: prober{config: config}}
	if !config.DSA {
		return inv
	}
	if config.Provision != nil {
		inv.provisioner = provision.New(*config.Provision, config.Sysfs)
	}
	err := statefile.Load(filepath.Join(config.StateDir, memoryFile), memoryVersion, &inv.queues)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("only the queues that are enabled now will have slots", "error", err)
		inv.queues = nil
	}
	return inv
}

// refresh looks at the node again. Its error is that of storing the queues' names.
func (inv *inventory) refresh(ctx context.Context) (report.Report, error) {
	var found report.Report
	devices, err := sysfs.Devices(inv.config.Sysfs)
	if !inv.config.DSA {
		found.Problem = cmp.Or(absence(devices, err), &report.Problem{
			Code:   "switched-off",
			Reason: "this node has DSA, but memlane was installed without it",
			Remedy: "upgrade the chart with values-dsa.yaml",
		})
		return found, nil
	}
	if inv.provisioner != nil {
		found.Provisioning = inv.provisioner.Reconcile(ctx, devices)
	}
	skipped := inv.check(ctx, devices)
	for _, q := range inv.queues {
		state := admin.DSAQueueStateHealthy
		if q.problem != nil {
			state = admin.DSAQueueStateFailed
		}
		found.Queues = append(found.Queues, report.Queue{
			Name: q.Name, Mode: string(q.Mode), NUMANode: q.NUMANode, State: state, Problem: q.problem,
		})
	}
	found.Queues = append(found.Queues, skipped...)
	found.Problem = cmp.Or(absence(devices, err), whyNone(devices, found))
	if len(inv.queues) == 0 {
		return found, nil
	}
	return found, statefile.Save(filepath.Join(inv.config.StateDir, memoryFile), memoryVersion, inv.queues)
}

// check brings each queue's health up to date, and returns the enabled queues that pods cannot use.
func (inv *inventory) check(ctx context.Context, devices []sysfs.Device) (skipped []report.Queue) {
	sightings := map[int]sighting{}
	for _, device := range devices {
		numa := device.Number("numa_node")
		for _, dir := range device.Queues {
			if !dir.Enabled() {
				continue
			}
			mode, kind := sysfs.Mode(dir.Text("mode")), dir.Text("type")
			if kind != "user" || (mode != sysfs.Shared && mode != sysfs.Dedicated) {
				skipped = append(skipped, notForPods(dir, numa))
				continue
			}
			at := slices.IndexFunc(inv.queues, func(q queue) bool { return q.Name == dir.Name() && q.Mode == mode })
			if at < 0 {
				at = len(inv.queues)
				inv.queues = append(inv.queues, queue{Name: dir.Name(), Mode: mode, Device: device.Name()})
			}
			inv.queues[at].NUMANode = numa
			sightings[at] = sighting{true, device.Text("state"), deviceNumber(filepath.Join(inv.config.Dev, "dsa", dir.Name()))}
		}
	}

	var probes sync.WaitGroup
	for at := range inv.queues {
		q, now := &inv.queues[at], sightings[at]
		// An open would lock a dedicated queue's pod out for a moment, so a working one is left alone.
		stale := time.Since(q.probedAt) >= inv.config.ProbeInterval && (q.Mode == sysfs.Shared || q.problem != nil)
		changed := now != q.sighting
		q.sighting = now
		switch {
		case !now.enabled:
			q.problem = &report.Problem{
				Code:   "not-enabled",
				Reason: fmt.Sprintf("it is no longer enabled as a %s queue", q.Mode),
				Remedy: "enable it with accel-config, or let the chart provision the device",
			}
		case changed || stale:
			probes.Go(func() { q.problem, q.probedAt = inv.prober.probe(ctx, q.Name), time.Now() })
		}
	}
	probes.Wait()
	return skipped
}

func deviceNumber(path string) uint64 {
	var file unix.Stat_t
	if unix.Stat(path, &file) != nil || file.Mode&unix.S_IFMT != unix.S_IFCHR {
		return 0
	}
	return file.Rdev
}

func notForPods(dir sysfs.Dir, numa int64) report.Queue {
	return report.Queue{
		Name: dir.Name(), Mode: dir.Text("mode"), NUMANode: numa, State: admin.DSAQueueStateSkipped,
		Problem: &report.Problem{
			Code:   "not-for-users",
			Reason: fmt.Sprintf("its type is %q and its mode %q", dir.Text("type"), dir.Text("mode")),
			Remedy: "configure a shared or dedicated queue of type `user`",
		},
	}
}

// absence says why a node has no device, and is nil if it has one.
func absence(devices []sysfs.Device, err error) *report.Problem {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &report.Problem{
			Code:   "no-driver",
			Reason: "this node has no DSA device, or its idxd driver is not loaded",
			Remedy: "on a Xeon with DSA, run `modprobe idxd`; elsewhere the CPU copies",
		}
	case err != nil:
		return &report.Problem{Code: "unreadable", Reason: err.Error(), Remedy: "let the device plugin read sysfs"}
	case len(devices) == 0:
		return &report.Problem{
			Code:   "no-device",
			Reason: "the idxd driver is loaded, but this node has no DSA device",
			Remedy: "enable DSA in the firmware; without it the CPU copies",
		}
	}
	return nil
}

// whyNone gives the most telling reason why devices have no working queue, and is nil if they have one.
func whyNone(devices []sysfs.Device, found report.Report) *report.Problem {
	if slices.ContainsFunc(found.Queues, func(q report.Queue) bool { return q.Problem == nil }) {
		return nil
	}
	for _, device := range devices {
		if problem := provision.CheckPASID(device); problem != nil {
			return problem
		}
	}
	if len(found.Queues) > 0 {
		first := found.Queues[0]
		problem := *first.Problem
		problem.Reason = fmt.Sprintf("no DSA queue is usable (%s: %s)", first.Name, strings.TrimSpace(problem.Reason))
		return &problem
	}
	if len(found.Provisioning) > 0 {
		return &found.Provisioning[0]
	}
	return &report.Problem{
		Code:   "not-enabled",
		Reason: "no DSA device has an enabled queue",
		Remedy: "turn on provisioning, as values-dsa.yaml does, or enable a user queue with accel-config",
	}
}
