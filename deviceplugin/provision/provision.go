package provision

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/deviceplugin/sysfs"
)

const retryAfter = time.Minute

// Provisioner gives idle devices their queues: at start, after a late modprobe, and after a reset
// has cleared a device's configuration.
type Provisioner struct {
	settings Settings
	tool     accelConfig
	failures map[string]failure
}

type failure struct {
	at      time.Time
	problem *report.Problem
}

// New returns a provisioner for the devices under a sysfs root.
func New(settings Settings, sysfsRoot string) *Provisioner {
	return &Provisioner{settings, accelConfig{settings.AccelConfig, sysfsRoot}, map[string]failure{}}
}

// Reconcile provisions each idle device, and says why any device is not as the settings ask.
func (p *Provisioner) Reconcile(ctx context.Context, devices []sysfs.Device) []report.Problem {
	var problems []report.Problem
	for _, device := range devices {
		if len(p.settings.Devices) > 0 && !slices.Contains(p.settings.Devices, device.Name()) {
			continue
		}
		if problem := p.reconcile(ctx, device); problem != nil {
			problems = append(problems, *problem)
		}
	}
	return problems
}

func (p *Provisioner) reconcile(ctx context.Context, device sysfs.Device) *report.Problem {
	name := device.Name()
	if problem := CheckPASID(device); problem != nil {
		return problem
	}
	queues, problem := p.settings.plan(device)
	if problem != nil {
		return problem
	}
	differs := difference(device, queues)
	switch last, failed := p.failures[name]; {
	case differs == "":
		delete(p.failures, name)
		return nil
	case failed && (inUse(device) || time.Since(last.at) < retryAfter):
		return last.problem
	case inUse(device):
		return &report.Problem{
			Code:   "in-use",
			Reason: fmt.Sprintf("%s is in use and was left as it is: %s", name, differs),
			Remedy: fmt.Sprintf("to apply the settings, drain the node and reboot it, or run `accel-config disable-device --force %s` there", name),
		}
	case device.Number("configurable") == 0:
		return &report.Problem{
			Code:   "not-configurable",
			Reason: name + " has a fixed configuration, as a virtual device does",
			Remedy: "enable its queue with accel-config, and turn provisioning off",
		}
	}
	if problem = p.apply(ctx, device, queues); problem != nil {
		p.failures[name] = failure{time.Now(), problem}
		return problem
	}
	delete(p.failures, name)
	slog.Info("provisioned a device", "device", name, "shared", p.settings.Shared, "dedicated", p.settings.Dedicated)
	return nil
}

// inUse counts an enabled queue even if nothing has it open, since a pod opens its queue on first
// need. Whatever cannot be read counts too, and so does a halt, which is the kernel's to resolve.
func inUse(device sysfs.Device) bool {
	state := device.Text("state")
	return (state != "disabled" && state != "enabled") || device.Number("clients") != 0 ||
		slices.ContainsFunc(device.Queues, func(q sysfs.Dir) bool { return q.Text("state") != "disabled" })
}

func (p *Provisioner) apply(ctx context.Context, device sysfs.Device, queues []queueConfig) *report.Problem {
	err := p.clear(ctx, device)
	if err == nil {
		err = p.tool.load(ctx, inOneGroup(device, queues, device.Engines), "--enable")
	}
	if err != nil {
		return explain(device, err)
	}
	// accel-config succeeds when it skips a device or a key.
	if differs := difference(device, queues); differs != "" {
		return &report.Problem{
			Code:   "not-applied",
			Reason: fmt.Sprintf("accel-config reported success on %s, but %s", device.Name(), differs),
			Remedy: "look for idxd lines in the kernel log, and compare `accel-config list --idle`",
		}
	}
	return nil
}

// clear undoes what an earlier attempt left: sizes cannot change while the device is enabled, and
// their sum may never pass its total.
func (p *Provisioner) clear(ctx context.Context, device sysfs.Device) error {
	if device.Enabled() {
		if err := p.tool.run(ctx, "disable-device", device.Name()); err != nil {
			return err
		}
	}
	type emptied struct {
		Dev  string `json:"dev"`
		Size int    `json:"size"`
	}
	var queues []emptied
	for _, q := range device.Queues {
		if q.Number("size") > 0 {
			queues = append(queues, emptied{Dev: q.Name()})
		}
	}
	if len(queues) == 0 {
		return nil
	}
	return p.tool.load(ctx, inOneGroup(device, queues, nil))
}

// The values of cmd_status that a correct configuration can still meet.
var refusals = []struct{ status, meaning, remedy string }{
	{"0x80110000", "user queues need shared virtual addressing", enableSVA},
	{"0x80050000", "shared queues need PASID support", enableSVA},
	{"0x800c0000", "shared queues need PASID support", enableSVA},
	{"0x80200000", "the queue has no driver name", "use an accel-config that knows driver_name, such as the image's"},
}

func explain(device sysfs.Device, err error) *report.Problem {
	problem := &report.Problem{
		Code:   "accel-config-failed",
		Reason: fmt.Sprintf("cannot provision %s: %v", device.Name(), err),
		Remedy: "look for idxd lines in the kernel log; the device is tried again each minute",
	}
	// accel-config prints the status, and may clear it.
	evidence := err.Error() + device.Text("cmd_status")
	for _, refusal := range refusals {
		if strings.Contains(evidence, refusal.status) {
			problem.Reason = fmt.Sprintf("%s refused its queue with status %s: %s", device.Name(), refusal.status, refusal.meaning)
			problem.Remedy = refusal.remedy
		}
	}
	return problem
}
