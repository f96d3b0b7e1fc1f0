// Package sysfs reads what the idxd driver says of a node's DSA devices.
package sysfs

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Mode says whether several processes may use a queue at once.
type Mode string

// The modes of a queue.
const (
	Shared    Mode = "shared"
	Dedicated Mode = "dedicated"
)

// Dir is the directory of one device, queue or engine.
type Dir string

// Name is the object's name, such as wq0.1.
func (d Dir) Name() string { return filepath.Base(string(d)) }

// Text is an attribute's value, or "" if it cannot be read. Which attributes exist varies with the
// kernel and the hardware, and one bad file must not hide the other queues.
func (d Dir) Text(attribute string) string {
	text, _ := os.ReadFile(filepath.Join(string(d), attribute))
	return strings.TrimSpace(string(text))
}

// Number is a decimal or hexadecimal attribute's value, or -1 if it cannot be read.
func (d Dir) Number(attribute string) int64 {
	number, err := strconv.ParseInt(d.Text(attribute), 0, 64)
	if err != nil {
		return -1
	}
	return number
}

// Enabled reports whether a device or a queue is running.
func (d Dir) Enabled() bool { return d.Text("state") == "enabled" }

// Device is a DSA device.
type Device struct {
	Dir
	Queues, Engines []Dir
}

// Devices lists the DSA devices under a sysfs root. It fails with fs.ErrNotExist if the driver is
// not loaded. IAA devices share the bus and the wq prefix, so queues are found through their parent.
func Devices(root string) ([]Device, error) {
	bus := filepath.Join(root, "bus/dsa/devices")
	if _, err := os.ReadDir(bus); err != nil {
		return nil, err
	}
	var devices []Device
	for _, dir := range numbered(bus, "dsa") {
		number := strings.TrimPrefix(dir.Name(), "dsa")
		devices = append(devices, Device{
			Dir:     dir,
			Queues:  numbered(string(dir), "wq"+number+"."),
			Engines: numbered(string(dir), "engine"+number+"."),
		})
	}
	return devices, nil
}

// NUMANodes lists the node's NUMA nodes.
func NUMANodes(root string) []int64 {
	var nodes []int64
	for _, dir := range numbered(filepath.Join(root, "devices/system/node"), "node") {
		number, _ := strconv.ParseInt(strings.TrimPrefix(dir.Name(), "node"), 10, 64)
		nodes = append(nodes, number)
	}
	return nodes
}

// numbered lists the entries whose name is the prefix and a number, in numeric order.
func numbered(parent, prefix string) []Dir {
	entries, _ := os.ReadDir(parent)
	var dirs []Dir
	for _, entry := range entries {
		number, found := strings.CutPrefix(entry.Name(), prefix)
		if _, err := strconv.ParseUint(number, 10, 32); found && err == nil {
			dirs = append(dirs, Dir(filepath.Join(parent, entry.Name())))
		}
	}
	slices.SortFunc(dirs, func(a, b Dir) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	return dirs
}
