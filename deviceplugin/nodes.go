package deviceplugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"memlane.io/memlane/deviceplugin/sysfs"
	"memlane.io/memlane/operator/api/statefile"
)

const cdiKind = "memlane.io/dsa"

// nodeName names a queue's device node in NodeDir, and its CDI device.
func (q *queue) nodeName() string { return string(q.Mode) + "-" + q.Name }

func (q *queue) pathInPod() string { return "/dev/dsa/" + q.Name }

// placeNodes keeps the device nodes that pods and the sidecar open.
//
// The host's own nodes are root's, and a runtime without CDI gives a container's node the owner and
// mode of the one that it is told to copy. So it is told to copy a node that anyone may open, in a
// directory that only root can enter. The host's nodes are never changed.
func placeNodes(config *Config, queues []queue) error {
	if len(queues) == 0 {
		return nil
	}
	sidecarDir := filepath.Join(config.QueueDir, "dsa")
	err := errors.Join(os.MkdirAll(config.NodeDir, 0o700), os.Chmod(config.NodeDir, 0o700), os.MkdirAll(sidecarDir, 0o755))
	if err != nil {
		return err
	}
	var failures []error
	for _, q := range queues {
		// A queue that has gone leaves device 0:0, which opens nothing. Its pods can still restart,
		// and cannot reach whichever queue gets its number next.
		failures = append(failures, placeNode(filepath.Join(config.NodeDir, q.nodeName()), q.sighting.number, 0o666, 0))
		if q.Mode != sysfs.Shared {
			continue
		}
		if path := filepath.Join(sidecarDir, q.Name); q.sighting.number != 0 {
			failures = append(failures, placeNode(path, q.sighting.number, 0o600, config.SidecarUID))
		} else if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(append(failures, writeCDISpec(config, queues))...)
}

func placeNode(path string, number uint64, mode fs.FileMode, owner int) error {
	var old unix.Stat_t
	if unix.Lstat(path, &old) == nil && old.Mode == unix.S_IFCHR|uint32(mode) && old.Rdev == number && int(old.Uid) == owner {
		return nil
	}
	draft := path + ".draft"
	_ = os.Remove(draft) // Left by a crash, if it exists.
	if err := unix.Mknod(draft, unix.S_IFCHR, int(number)); err != nil {
		return fmt.Errorf("cannot make the device node %s: %w; run the device plugin privileged", path, err)
	}
	if err := errors.Join(os.Chown(draft, owner, 0), os.Chmod(draft, mode)); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// writeCDISpec names no owner, so a runtime with CDI gives each node to the container's user.
func writeCDISpec(config *Config, queues []queue) error {
	if config.CDIDir == "" {
		return nil
	}
	// The oldest version that has hostPath.
	spec := cdi.Spec{Version: "0.5.0", Kind: cdiKind}
	mode := fs.FileMode(0o660)
	for _, q := range queues {
		node := &cdi.DeviceNode{
			Path: q.pathInPod(), HostPath: filepath.Join(config.NodeDir, q.nodeName()), FileMode: &mode, Permissions: "rw",
			// A runtime would find these itself, and then keep them for as long as this file is the same.
			Type: "c", Major: int64(unix.Major(q.sighting.number)), Minor: int64(unix.Minor(q.sighting.number)),
		}
		spec.Devices = append(spec.Devices, cdi.Device{
			Name: q.nodeName(), ContainerEdits: cdi.ContainerEdits{DeviceNodes: []*cdi.DeviceNode{node}},
		})
	}
	text, err := json.MarshalIndent(spec, "", "  ")
	if err != nil {
		return err
	}
	return statefile.Replace(filepath.Join(config.CDIDir, "memlane.io-dsa.json"), text)
}
