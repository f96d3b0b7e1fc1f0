package deviceplugin

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const allSlots = "slot-0 slot-1 slot-wq0.0-0 slot-wq0.0-1 slot-wq0.0-2"

func TestASlotBringsTheSocketAndTheChartsEnvironment(t *testing.T) {
	r := newRig(t)
	r.config.DSA, r.config.Sysfs = false, realSysfs
	slot := r.start().allocate(ipc, "slot-1")
	equal(r, "environment", fmt.Sprint(slot.Envs), "map[MEMLANE_DSA_MODEL:on MEMLANE_SOCKET:/run/memlane/memlane.sock]")
	equal(r, "annotation", slot.Annotations[v1alpha1.ContainerSlot], "slot-1")
	if m := slot.Mounts; len(m) != 1 || m[0].HostPath != r.config.SocketDir || !m[0].ReadOnly || len(slot.Devices) > 0 {
		t.Errorf("want only the socket's directory, read-only: %v", slot)
	}
}

func TestAnUnknownIDIsRefused(t *testing.T) {
	plugin, _ := newRig(t).start().resource(ipc)
	request := &kubelet.AllocateRequest{ContainerRequests: []*kubelet.ContainerAllocateRequest{{DevicesIds: []string{"slot-9"}}}}
	if _, err := plugin.Allocate(t.Context(), request); err == nil || !strings.Contains(err.Error(), `"slot-9"`) {
		t.Errorf("got %v", err)
	}
}

func TestItWaitsForTheKubeletAndRegistersAgainAfterItRestarts(t *testing.T) {
	r := newRig(t).withQueues()
	r.startPlugin()
	sockets := func() []string {
		found, _ := filepath.Glob(filepath.Join(r.Root, "memlane-*.sock"))
		return found
	}
	r.eventually("it has looked at the node", func() bool { _, err := os.Stat(r.config.QueueDir); return err == nil })
	r.startKubelet()
	r.awaitRegistration()

	r.stopGRPC()
	for _, socket := range sockets() {
		r.check(os.Remove(socket))
	}
	r.startKubelet()
	r.awaitHealthy(ipc, allSlots)
	r.awaitHealthy(dedicated, "wq0.1")

	r.stopPlugin()
	equal(r, "sockets left", len(sockets()), 0)
}

func TestSlotsSpreadOverDevicesAndNoQueuePassesItsCap(t *testing.T) {
	r := newRig(t).withQueues()
	r.AddDevice("dsa2", 0)
	r.Enable("wq2.0", "shared")
	r.start()
	equal(r, "queues", r.fill(), strings.Repeat("<wq0.0><wq2.0>", 3)+"<><>")
	r.awaitHealthy(shared, "wq0.0-3 wq2.0-3")

	seats := newOffer(&r.config, []queue{{Name: "wq0.0", Device: "dsa0"}, {Name: "wq0.1", Device: "dsa0"}, {Name: "wq2.0", Device: "dsa2"}})
	all := []string{"wq0.0-3", "wq0.1-3", "wq2.0-3"}
	equal(r, "a pair", fmt.Sprint(prefer(seats[shared], all, all[1:2], 2)), "[wq0.1-3 wq2.0-3]")
}

func TestQueuesCanBeWithheldFromSlots(t *testing.T) {
	r := newRig(t).withQueues()
	r.config.SlotQueues = false
	equal(r, "queues", r.start().fill(), "<><>")
	r.awaitHealthy(shared, "wq0.0-0 wq0.0-1 wq0.0-2 wq0.0-3")
}

func TestQueuesHaveTheirNUMANodeAndPlainSlotsSuitAny(t *testing.T) {
	r := newRig(t).withQueues()
	r.AddDevice("dsa2", -1)
	r.Enable("wq2.0", "dedicated")
	r.start()
	nodes := map[string][]int64{}
	for _, resource := range []string{ipc, shared, dedicated} {
		_, devices := r.resource(resource)
		for _, device := range devices {
			for _, node := range device.GetTopology().GetNodes() {
				nodes[device.ID] = append(nodes[device.ID], node.ID)
			}
		}
	}
	for id, want := range map[string]string{"slot-0": "[0 1]", "slot-wq0.0-0": "[1]", "wq0.0-3": "[1]", "wq0.1": "[1]", "wq2.0": "[]"} {
		equal(r, id, fmt.Sprint(nodes[id]), want)
	}
}

func TestAQueueThatWasAskedForHasAVariableOfItsOwn(t *testing.T) {
	r := newRig(t).withQueues().start()
	equal(r, "shared", fmt.Sprint(r.allocate(shared, "wq0.0-3").Envs), "map[MEMLANE_DSA_QUEUES:wq0.0]")
	equal(r, "dedicated", fmt.Sprint(r.allocate(dedicated, "wq0.1").Envs), "map[MEMLANE_DSA_QUEUES:wq0.1]")
	equal(r, "the slot's", r.allocate(ipc, "slot-wq0.0-0").Envs["MEMLANE_DSA_QUEUES"], "")
}

func stat(r *rig, path string) unix.Stat_t {
	r.Helper()
	var file unix.Stat_t
	r.check(unix.Stat(path, &file))
	return file
}

func TestANonRootPodCanOpenItsNodeWithoutCDIAndNoHostUserCan(t *testing.T) {
	r := newRig(t).withQueues()
	r.config.CDIDir = ""
	slot := r.start().allocate(ipc, "slot-wq0.0-0")
	equal(r, "CDI devices", len(slot.CdiDevices), 0)
	device := slot.Devices[0]
	equal(r, "path", device.ContainerPath, "/dev/dsa/wq0.0")
	host := stat(r, filepath.Join(r.Dev(), "dsa/wq0.0"))
	equal(r, "device number", stat(r, device.HostPath).Rdev, host.Rdev)
	equal(r, "mode", stat(r, device.HostPath).Mode, unix.S_IFCHR|0o666)
	equal(r, "its directory's mode", stat(r, filepath.Dir(device.HostPath)).Mode, unix.S_IFDIR|0o700)
	equal(r, "the host node's mode", host.Mode, unix.S_IFCHR|0o600)
}

func TestWithCDITheNodeBelongsToThePodsUser(t *testing.T) {
	r := newRig(t).withQueues().start()
	answer := r.allocate(dedicated, "wq0.1")
	specs, err := cdi.NewCache(cdi.WithSpecDirs(r.config.CDIDir), cdi.WithAutoRefresh(true))
	r.check(err)
	container := &oci.Spec{
		Process: &oci.Process{User: oci.User{UID: 1000, GID: 1000}},
		Linux:   &oci.Linux{Devices: []oci.LinuxDevice{{Path: answer.Devices[0].ContainerPath}}},
	}
	_, err = specs.InjectDevices(container, answer.CdiDevices[0].Name)
	r.check(err)
	equal(r, "devices", len(container.Linux.Devices), 1)
	node := container.Linux.Devices[0]
	equal(r, "node", fmt.Sprint(node.Path, " ", node.Major, node.Minor, *node.UID), "/dev/dsa/wq0.1 1 3 1000")
	equal(r, "mode", *node.FileMode, fs.FileMode(0o660))

	// A runtime keeps the number that it found until the file changes.
	r.Set("wq0.1", "state=disabled")
	r.eventually("a restarted container no longer gets the queue's number", func() bool {
		_, err := specs.InjectDevices(container, answer.CdiDevices[0].Name)
		return err == nil && container.Linux.Devices[0].Major == 0
	})
}

func TestTheSidecarGetsSharedQueuesOnly(t *testing.T) {
	r := newRig(t).withQueues().start()
	nodes := func() []string {
		found, _ := filepath.Glob(filepath.Join(r.config.QueueDir, "dsa/*"))
		return found
	}
	if found := nodes(); len(found) != 1 || filepath.Base(found[0]) != "wq0.0" || stat(r, found[0]).Uid != 47011 {
		t.Fatalf("want wq0.0 alone, owned by the sidecar: %v", found)
	}
	r.Enable("wq0.0", "dedicated")
	r.awaitHealthy(dedicated, "wq0.0 wq0.1")
	equal(r, "the sidecar's nodes", len(nodes()), 0)
	equal(r, "the device number that a slot brings", stat(r, r.allocate(ipc, "slot-wq0.0-0").Devices[0].HostPath).Rdev, 0)
}

func TestSlotsOutlastTheirQueueAndARestart(t *testing.T) {
	r := newRig(t).withQueues().start()
	before := r.allocate(ipc, "slot-wq0.0-2").String()
	r.stopPlugin()
	r.stopGRPC()

	// A reboot, after which another device comes up and this one does not.
	r.check(os.RemoveAll(r.config.NodeDir))
	r.Set("wq0.0", "state=disabled")
	r.AddDevice("dsa2", 0)
	r.Enable("wq2.0", "shared")
	r.start()
	equal(r, "the first list", strings.Join(r.healthy(ipc), " "), allSlots+" slot-wq2.0-0 slot-wq2.0-1 slot-wq2.0-2")
	slot := r.allocate(ipc, "slot-wq0.0-2")
	equal(r, "the allocation", slot.String(), before)
	equal(r, "its device number", stat(r, slot.Devices[0].HostPath).Rdev, 0)
	equal(r, "queues", r.fill(), "<wq2.0><wq2.0><wq2.0><><><wq0.0><wq0.0><wq0.0>")
}

func TestADamagedStateFileOrAnUnusableNodeDirectoryCostsNoPlainSlot(t *testing.T) {
	r := newRig(t).withQueues()
	r.check(os.MkdirAll(r.config.StateDir, 0o755))
	r.check(os.WriteFile(filepath.Join(r.config.StateDir, memoryFile), []byte(`{"vers`), 0o644))
	r.check(os.WriteFile(r.config.NodeDir, nil, 0o644))
	r.start().awaitHealthy(ipc, "slot-0 slot-1")
	r.eventually("the report says why", func() bool { return r.report().Problem.Code == "no-nodes" })
	r.check(os.Remove(r.config.NodeDir))
	r.awaitHealthy(ipc, allSlots)
}
