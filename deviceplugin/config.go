// Package deviceplugin offers the kubelet a node's IPC slots and DSA work queues.
//
// The inventory finds queues and proves them (inventory.go, probe.go). An offer turns them into
// device IDs (offer.go), whose device nodes are kept ready for pods and the sidecar (nodes.go). Each
// resource then has its own conversation with the kubelet (resource.go, serve.go).
package deviceplugin

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"memlane.io/memlane/deviceplugin/provision"
)

const realSysfs = "/sys"

// Config is the plugin's command line, which describes each field.
type Config struct {
	KubeletDir, SocketDir string
	Slots                 int
	PodEnv                map[string]string
	// The preload library is offered unless PreloadDir is empty.
	PreloadFrom, PreloadDir string

	DSA                                 bool
	Sysfs, Dev                          string
	NodeDir, CDIDir, QueueDir, StateDir string
	Sidecar                             string
	SidecarUID                          int
	PodsPerQueue, ReservedPerQueue      int
	SlotQueues                          bool
	// Nil leaves the devices as they are.
	Provision *provision.Settings

	ScanInterval, ProbeInterval time.Duration
}

// Validate names the flag whose value cannot work.
func (c *Config) Validate() error {
	switch {
	case c.Slots < 1 || c.Slots > 4096:
		return errors.New("--slots must be from 1 to 4096")
	case c.PodsPerQueue < 1 || c.PodsPerQueue > 256:
		return errors.New("--pods-per-queue must be from 1 to 256")
	case c.ReservedPerQueue < 0 || c.ReservedPerQueue > c.PodsPerQueue:
		return fmt.Errorf("--reserved-per-queue must be from 0 to --pods-per-queue, which is %d", c.PodsPerQueue)
	case c.ScanInterval <= 0 || c.ProbeInterval <= 0:
		return errors.New("--scan-interval and --probe-interval must be more than 0")
	case c.PreloadDir != "" && !filepath.IsAbs(c.PreloadDir):
		return errors.New("--preload-dir must be an absolute path, because the container runtime uses it too")
	case c.Provision != nil && !c.DSA:
		return errors.New("--provision needs --dsa")
	}
	for flag, path := range map[string]string{"socket-dir": c.SocketDir, "node-dir": c.NodeDir, "sysfs": c.Sysfs} {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("--%s must be an absolute path, because the container runtime uses it too", flag)
		}
	}
	if c.Provision != nil {
		return c.Provision.Validate()
	}
	return nil
}

// slotsPerQueue is how many of a shared queue's pods get it with their slot. The rest ask for it.
func (c *Config) slotsPerQueue() int {
	if !c.SlotQueues {
		return 0
	}
	return c.PodsPerQueue - c.ReservedPerQueue
}

// engineEnv sets up the DSA driver, in pods and in the probe alike.
func (c *Config) engineEnv() map[string]string {
	env := map[string]string{}
	if c.Sysfs != realSysfs {
		env["MEMLANE_DSA_SYSFS"] = c.Sysfs
	}
	maps.Copy(env, c.PodEnv)
	return env
}
