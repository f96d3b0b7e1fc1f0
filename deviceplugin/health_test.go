package deviceplugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestANodeWithNoQueueServesSlotsAndSaysWhy(t *testing.T) {
	for code, arrange := range map[string]func(*rig){
		"no-driver":     func(r *rig) { r.check(os.RemoveAll(r.Sysfs())) },
		"no-device":     func(r *rig) { r.AddDevice("iax1", 0); r.Set("wq1.0", "type=user state=enabled") },
		"not-enabled":   func(r *rig) { r.AddDevice("dsa0", 0) },
		"no-pasid":      func(r *rig) { r.AddDevice("dsa0", 0); r.Set("dsa0", "pasid_enabled=0") },
		"not-for-users": func(r *rig) { r.AddDevice("dsa0", 0); r.Set("wq0.0", "type=kernel state=enabled") },
		"switched-off":  func(r *rig) { r.withQueues().config.DSA = false },
		"sva-disabled":  func(r *rig) { r.withQueues().config.PodEnv["MEMLANE_DSA_MODEL"] = "sva=off" },
		"bad-setting":   func(r *rig) { r.withQueues().config.PodEnv["MEMLANE_DSA_MODEL"] = "maybe" },
		"probe-failed":  func(r *rig) { r.withQueues().config.Sidecar = "no-such-program" },
		// The null device opens, and completes nothing.
		"timeout": func(r *rig) {
			r.withQueues().config.PodEnv = map[string]string{"MEMLANE_DSA_TIMEOUT_MS": "50"}
		},
	} {
		t.Run(code, func(t *testing.T) {
			r := newRig(t)
			arrange(r)
			r.start()
			if problem := r.report().Problem; problem == nil || problem.Code != code || problem.Remedy == "" {
				t.Errorf("the report's problem is %+v", problem)
			}
			equal(r, "healthy queues", len(r.healthy(shared))+len(r.healthy(dedicated)), 0)
			equal(r, "the first slot", r.healthy(ipc)[0], "slot-0")
		})
	}
}

func TestAFailedQueueLeavesTheOfferAloneAndComesBack(t *testing.T) {
	for name, change := range map[string][2]func(*rig){
		"halted":      {func(r *rig) { r.Set("dsa0", "state=halted") }, func(r *rig) { r.Set("dsa0", "state=enabled") }},
		"not-enabled": {func(r *rig) { r.Set("wq0.0", "state=disabled") }, func(r *rig) { r.Set("wq0.0", "state=enabled") }},
		"no-node":     {func(r *rig) { r.RemoveNode("wq0.0") }, func(r *rig) { r.AddNode("wq0.0") }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).withQueues()
			r.AddDevice("dsa2", 0)
			r.Enable("wq2.0", "shared")
			slots := strings.Join(r.start().healthy(ipc), " ")

			change[0](r)
			r.awaitHealthy(shared, "wq2.0-3")
			r.eventually("the report says why", func() bool {
				problem := r.report().Queues[0].Problem
				return problem != nil && problem.Code == name
			})
			equal(r, "slots", strings.Join(r.healthy(ipc), " "), slots)
			equal(r, "the first pods' queues", r.fill()[:21], "<wq2.0><wq2.0><wq2.0>")

			change[1](r)
			r.awaitHealthy(shared, "wq0.0-3 wq2.0-3")
		})
	}
}

func TestADriverThatIsLoadedLaterIsFound(t *testing.T) {
	r := newRig(t).withQueues()
	bus := filepath.Join(r.Sysfs(), "bus")
	r.check(os.Rename(bus, bus+"-absent"))
	r.start().awaitHealthy(ipc, "slot-0 slot-1")
	r.check(os.Rename(bus+"-absent", bus))
	r.awaitHealthy(ipc, allSlots)
}

func TestOnlyANoOpFindsAQueueThatHasStoppedWorking(t *testing.T) {
	r := newRig(t).withQueues()
	r.config.ProbeInterval = time.Millisecond
	r.start().awaitHealthy(shared, "wq0.0-3")
	r.Set("dsa0", "pasid_enabled=0")
	r.awaitHealthy(shared, "")
	// An open of the dedicated queue could have locked its pod out, so it has had none.
	r.awaitHealthy(dedicated, "wq0.1")
}

// The model lives in one process, so no other can hold its queue: a script gives the driver's answer.
func TestADedicatedQueueThatAPodHoldsIsHealthy(t *testing.T) {
	r := newRig(t).withQueues()
	r.config.Sidecar = filepath.Join(r.Root, "busy")
	script := "#!/bin/sh\necho '{\"queues\": [{\"state\": \"failed\", \"problem\": {\"code\": \"in-use\"}}]}'\n"
	r.check(os.WriteFile(r.config.Sidecar, []byte(script), 0o755))
	equal(r, "dedicated queues", strings.Join(r.start().healthy(dedicated), " "), "wq0.1")
}
