// Package dsatest makes up a node with DSA devices: a sysfs tree that the real accel-config can
// configure, and device nodes that the device model opens. Its values are those of DSA 1.0.
package dsatest

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

//go:embed testdata/driver.c
var driverSource []byte

const (
	deviceAttributes = "state=disabled clients=0 configurable=1 pasid_enabled=1 version=0x100 cmd_status=0x0 " +
		"gen_cap=0x40915f0107 op_cap=00000000,00000000,00000000,00000000,00000000,00000000,00000001,003f03ff " +
		"errors=00000000,00000000,00000000,00000000,00000000,00000000,00000000,00000000 cdev_major=1 " +
		"max_groups=4 max_engines=4 max_work_queues=8 max_work_queues_size=128 max_batch_size=1024 " +
		"max_transfer_size=2147483648 max_read_buffers=96 read_buffer_limit=0"
	groupAttributes = "engines= work_queues= read_buffers_allowed=96 read_buffers_reserved=0 " +
		"use_read_buffer_limit=0 traffic_class_a=1 traffic_class_b=1"
	queueAttributes = "state=disabled clients=0 mode=shared type=none name= driver_name= size=0 threshold=0 " +
		"priority=0 group_id=-1 block_on_fault=0 max_transfer_size=2097152 max_batch_size=32 cdev_minor=3 " +
		"ats_disable=0 occupancy=0"
)

// Tree is a made-up node in a directory. Its methods fail the test if they cannot write.
type Tree struct {
	t    testing.TB
	Root string
}

// New makes a node in root that has two NUMA nodes and the idxd driver, and no device yet.
func New(t testing.TB, root string) Tree {
	tree := Tree{t, root}
	tree.write("devices/system/node/node0", "distance=10")
	tree.write("devices/system/node/node1", "distance=10")
	for _, dir := range []string{"module/idxd", "bus/dsa/devices"} {
		tree.write(dir, "")
	}
	for _, driver := range []string{"idxd", "user", "dmaengine"} {
		tree.write("bus/dsa/drivers/"+driver, "bind= unbind=")
	}
	tree.check(os.MkdirAll(filepath.Join(tree.Dev(), "dsa"), 0o755))
	return tree
}

// Sysfs stands in for /sys.
func (tree Tree) Sysfs() string { return filepath.Join(tree.Root, "sys") }

// Dev stands in for /dev.
func (tree Tree) Dev() string { return filepath.Join(tree.Root, "dev") }

// AddDevice adds a disabled device, such as dsa0 or iax1, with eight queues and their nodes.
func (tree Tree) AddDevice(name string, numaNode int) {
	number := name[len("dsa"):]
	home := "devices/pci0000:6a/0000:6a:01." + number + "/" + name
	add := func(dir, driver, attributes string) {
		tree.write(dir, attributes)
		tree.link(dir, "bus/dsa/devices/"+filepath.Base(dir))
		if driver != "" {
			tree.link("bus/dsa/drivers/"+driver, dir+"/driver")
		}
	}
	add(home, "idxd", fmt.Sprintf("%s numa_node=%d", deviceAttributes, numaNode))
	for n := range 4 {
		add(fmt.Sprintf("%s/group%s.%d", home, number, n), "", groupAttributes)
		add(fmt.Sprintf("%s/engine%s.%d", home, number, n), "", "group_id=-1")
	}
	for n := range 8 {
		queue := fmt.Sprintf("wq%s.%d", number, n)
		add(home+"/"+queue, "user", queueAttributes)
		tree.AddNode(queue)
	}
}

// AddNode makes a queue's device node, which only root may open. It is the null device.
func (tree Tree) AddNode(queue string) {
	err := unix.Mknod(filepath.Join(tree.Dev(), "dsa", queue), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3)))
	if errors.Is(err, unix.EPERM) {
		CannotRun(tree.t, "only root can make device nodes")
	}
	tree.check(err)
}

// RemoveNode removes a queue's device node.
func (tree Tree) RemoveNode(queue string) {
	tree.check(os.Remove(filepath.Join(tree.Dev(), "dsa", queue)))
}

// Enable enables a user queue of a DSA device, and the device, as an administrator would have.
func (tree Tree) Enable(queue, mode string) {
	threshold := map[string]string{"shared": "16", "dedicated": "0"}[mode]
	number, _, _ := strings.Cut(queue[len("wq"):], ".")
	tree.Set("dsa"+number, "state=enabled")
	tree.Set(queue, "type=user name=app size=16 group_id=0 mode="+mode+" threshold="+threshold+" state=enabled")
}

// Set writes attributes of a device or a queue, given as "name=value name=value". A device also
// takes no_sva=1, with which its queues fail to enable as on a kernel without SVA.
func (tree Tree) Set(object, attributes string) { tree.write("bus/dsa/devices/"+object, attributes) }

// Get reads an attribute of a device or a queue.
func (tree Tree) Get(object, attribute string) string {
	text, err := os.ReadFile(filepath.Join(tree.Sysfs(), "bus/dsa/devices", object, attribute))
	tree.check(err)
	return strings.TrimSpace(string(text))
}

// Remove takes attributes away, as an older kernel lacks them.
func (tree Tree) Remove(object string, attributes ...string) {
	for _, attribute := range attributes {
		tree.check(os.Remove(filepath.Join(tree.Sysfs(), "bus/dsa/devices", object, attribute)))
	}
}

// BuildDriver compiles driver.so in the root. With it in LD_PRELOAD, the tree reacts to accel-config.
func (tree Tree) BuildDriver() string {
	library := filepath.Join(tree.Root, "driver.so")
	compile := exec.Command("cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, "-x", "c", "-")
	compile.Stdin = bytes.NewReader(driverSource)
	if output, err := compile.CombinedOutput(); err != nil {
		tree.t.Fatalf("cannot compile the made-up driver: %v\n%s", err, output)
	}
	return library
}

// write replaces each file whole, because a running plugin may be reading it.
func (tree Tree) write(dir, attributes string) {
	dir = filepath.Join(tree.Sysfs(), dir)
	tree.check(os.MkdirAll(dir, 0o755))
	for attribute := range strings.FieldsSeq(attributes) {
		name, value, _ := strings.Cut(attribute, "=")
		path := filepath.Join(dir, name)
		tree.check(errors.Join(os.WriteFile(path+"~", []byte(value+"\n"), 0o644), os.Rename(path+"~", path)))
	}
}

// link is relative, so that it holds wherever the tree is mounted.
func (tree Tree) link(target, name string) {
	relative, err := filepath.Rel(filepath.Dir(name), target)
	tree.check(errors.Join(err, os.Symlink(relative, filepath.Join(tree.Sysfs(), name))))
}

func (tree Tree) check(err error) {
	tree.t.Helper()
	if err != nil {
		tree.t.Fatal(err)
	}
}

// CannotRun skips the test, or in CI fails it.
func CannotRun(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run %s: %s", t.Name(), why)
	}
	t.Skipf("cannot run %s: %s", t.Name(), why)
}
