// Package provision configures and enables DSA devices through accel-config.
package provision

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"strings"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/deviceplugin/sysfs"
)

// Settings is what each device should have.
type Settings struct {
	// Empty means every device.
	Devices           []string
	Shared, Dedicated int
	BlockOnFault      bool
	MaxTransfer       int64
	// The program to run.
	AccelConfig string
}

var deviceName = regexp.MustCompile(`^dsa\d+$`)

// Validate names the flag whose value suits no device.
func (s *Settings) Validate() error {
	if s.Shared < 0 || s.Dedicated < 0 || s.Shared+s.Dedicated == 0 {
		return errors.New("--shared-queues and --dedicated-queues must be 0 or more, and ask for at least one queue")
	}
	if s.MaxTransfer < 4096 || bits.OnesCount64(uint64(s.MaxTransfer)) != 1 {
		return errors.New("--max-transfer must be a power of two of 4Ki or more, such as 2Gi")
	}
	for _, name := range s.Devices {
		if !deviceName.MatchString(name) {
			return fmt.Errorf("--provision-devices has %q, which is not a name like dsa0", name)
		}
	}
	return nil
}

// The types below are accel-config's format. It applies keys in order, so the fields' order matters.

type deviceConfig struct {
	Dev    string        `json:"dev"`
	Groups []groupConfig `json:"groups"`
}

type groupConfig struct {
	Dev     string         `json:"dev"`
	Queues  []any          `json:"grouped_workqueues"`
	Engines []engineConfig `json:"grouped_engines,omitempty"`
}

type engineConfig struct {
	Dev     string `json:"dev"`
	GroupID int    `json:"group_id"`
}

type queueConfig struct {
	Dev          string     `json:"dev"`
	Mode         sysfs.Mode `json:"mode"`
	Size         int64      `json:"size"`
	GroupID      int        `json:"group_id"`
	Priority     int        `json:"priority"`
	BlockOnFault *int64     `json:"block_on_fault,omitempty"`
	MaxTransfer  int64      `json:"max_transfer_size,omitempty"`
	Type         string     `json:"type"`
	Name         string     `json:"name"`
	DriverName   string     `json:"driver_name"`
	// A dedicated queue refuses one.
	Threshold int64 `json:"threshold,omitempty"`
}

const (
	queuePriority          = 10
	blockOnFaultCapability = 1 << 0
	enableSVA              = "enable VT-d in the firmware and boot with intel_iommu=on,sm_on; a virtual " +
		"machine also needs a virtual IOMMU with scalable mode"
)

// CheckPASID says so if the device can run no user queue. The kernel's command line does not tell.
func CheckPASID(device sysfs.Device) *report.Problem {
	if device.Number("pasid_enabled") != 0 {
		return nil
	}
	return &report.Problem{
		Code:   "no-pasid",
		Reason: device.Name() + " cannot share a process's addresses (pasid_enabled is 0)",
		Remedy: enableSVA,
	}
}

// plan divides the device's entries evenly, and asks only for what its kernel and hardware have.
func (s *Settings) plan(device sysfs.Device) ([]queueConfig, *report.Problem) {
	count, entries := int64(s.Shared+s.Dedicated), device.Number("max_work_queues_size")
	if most := min(int64(len(device.Queues)), entries); count > most {
		return nil, &report.Problem{
			Code:   "too-many-queues",
			Reason: fmt.Sprintf("%s has room for %d queues, and %d were asked for", device.Name(), max(most, 0), count),
			Remedy: "ask for fewer shared and dedicated queues",
		}
	}
	var queues []queueConfig
	for at, dir := range device.Queues[:count] {
		q := queueConfig{
			Dev: dir.Name(), Mode: sysfs.Dedicated, Size: entries / count, Priority: queuePriority,
			Type: "user", Name: "memlane", DriverName: "user",
		}
		if at < s.Shared {
			q.Mode, q.Threshold = sysfs.Shared, q.Size
		}
		if limit := device.Number("max_transfer_size"); limit > 0 && dir.Text("max_transfer_size") != "" {
			q.MaxTransfer = min(s.MaxTransfer, limit)
		}
		capable := max(device.Number("gen_cap"), 0)&blockOnFaultCapability != 0
		if capable && dir.Text("block_on_fault") != "" && dir.Number("prs_disable") != 1 {
			q.BlockOnFault = new(int64)
			if s.BlockOnFault {
				*q.BlockOnFault = 1
			}
		}
		queues = append(queues, q)
	}
	return queues, nil
}

// inOneGroup puts queues and engines in the device's first group, so any engine serves any queue.
func inOneGroup[Queue any](device sysfs.Device, queues []Queue, engines []sysfs.Dir) []deviceConfig {
	group := groupConfig{Dev: "group" + strings.TrimPrefix(device.Name(), "dsa") + ".0"}
	for _, q := range queues {
		group.Queues = append(group.Queues, q)
	}
	for _, engine := range engines {
		group.Engines = append(group.Engines, engineConfig{Dev: engine.Name()})
	}
	return []deviceConfig{{Dev: device.Name(), Groups: []groupConfig{group}}}
}

// difference describes the first way in which sysfs departs from a plan, and is "" if there is none.
func difference(device sysfs.Device, queues []queueConfig) string {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	for at, q := range queues {
		wanted := [][2]string{
			{"state", "enabled"}, {"mode", string(q.Mode)}, {"type", q.Type},
			{"size", number(q.Size)}, {"threshold", number(q.Threshold)},
		}
		if q.MaxTransfer != 0 {
			wanted = append(wanted, [2]string{"max_transfer_size", number(q.MaxTransfer)})
		}
		if q.BlockOnFault != nil {
			wanted = append(wanted, [2]string{"block_on_fault", number(*q.BlockOnFault)})
		}
		for _, attribute := range wanted {
			if actual := device.Queues[at].Text(attribute[0]); actual != attribute[1] {
				return fmt.Sprintf("the %s of %s is %q, not %q", attribute[0], q.Dev, actual, attribute[1])
			}
		}
	}
	return ""
}
