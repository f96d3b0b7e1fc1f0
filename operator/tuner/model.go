package tuner

import (
	"cmp"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// What the SDKs do with `auto`, where calibration has no say.
const (
	defaultSpin  = 200 * time.Microsecond
	defaultDepth = 4
	// Copies smaller than this always go through the cache.
	alwaysCached = 4096
)

// What calibration does not measure. These are usual for Linux in a VM.
const (
	// wakeSeconds is the delay, and the CPU time, of putting a thread to sleep and waking it.
	wakeSeconds = 12e-6
	// cacheAdvantage is what calibration requires of a cached copy and read, below the crossover.
	cacheAdvantage = 1.2
	// devicePolling is the share of a device's time that its waiter spends awake.
	devicePolling = 0.1
)

// model predicts an objective under other settings. It starts from the figures observed under the
// current ones, and takes from the calibration only the difference that a change makes.
type model struct {
	machine         Machine
	profile         Profile
	objective       string
	pinned, current v1alpha1.Settings
}

// plan is how one group's payloads are copied.
type plan struct {
	offloaded, onDevice, injected bool
	threads                       int
}

// conduct is settings with every `auto` resolved for this traffic on this machine.
type conduct struct {
	plans []plan
	// spin is the seconds that a wait spins before it blocks.
	spin float64
	// window is the calls that `map` leaves unanswered.
	window        int
	deferFraction string
}

func (m model) resolve(tuned v1alpha1.Settings) conduct {
	settings := overlay(tuned, m.pinned)
	c := conduct{spin: defaultSpin.Seconds()}
	if budget, err := time.ParseDuration(settings[v1alpha1.KeySpinBudget]); err == nil {
		c.spin = budget.Seconds()
	}
	switch settings[v1alpha1.KeyStrategy] {
	case "block":
		c.spin = 0
	case "spin":
		c.spin = longestRest.Seconds()
	}
	if m.profile.usesMap() {
		depth, _ := strconv.Atoi(settings[v1alpha1.KeyPipelineDepth])
		c.window = cmp.Or(map[string]int{"sync": 1, "async": 2}[settings[v1alpha1.KeyMode]], depth, defaultDepth)
	}
	for _, group := range m.profile.Groups {
		overlapped := group.Overlapped
		if c.window > 0 && !group.Served {
			overlapped = c.window > 1
		}
		p := m.plan(settings, group, overlapped)
		if c.plans = append(c.plans, p); p.onDevice {
			c.deferFraction = settings[v1alpha1.KeyDeferFraction]
		}
	}
	return c
}

// plan follows the engine's own rules.
func (m model) plan(settings v1alpha1.Settings, group Group, overlapped bool) plan {
	if !m.copyMatters(group) {
		return plan{}
	}
	bytes := group.meanSent()
	reaches := func(fit Fit) bool {
		if threshold, err := resource.ParseQuantity(settings[v1alpha1.KeyOffloadThreshold]); err == nil {
			return bytes >= threshold.AsApproximateFloat64()
		}
		return bytes >= fit.Threshold
	}
	p := plan{threads: 1}
	if engine := settings[v1alpha1.KeyEngine]; m.machine.DSA != (Fit{}) && engine != "cpu" && engine != "gpu" && reaches(m.machine.DSA) {
		p.offloaded, p.onDevice = true, true
	} else if reaches(m.machine.Workers) {
		threads, _ := strconv.Atoi(settings[v1alpha1.KeyCopyThreads])
		p.threads = max(1, min(cmp.Or(threads, m.machine.Threads), m.mostThreads()))
		// One thread that the caller waits for is the caller itself.
		p.offloaded = p.threads > 1 || overlapped
	}
	switch settings[v1alpha1.KeyCacheInjection] {
	case "always":
		p.injected = true
	case "never":
	default:
		p.injected = bytes <= m.machine.Crossover && (!overlapped || !p.offloaded)
	}
	return p
}

// mostThreads can exceed the default only where that is capped by choice, and not by the CPUs.
func (m model) mostThreads() int {
	const defaultCap = 4
	if m.machine.Threads >= defaultCap {
		return 2 * defaultCap
	}
	return m.machine.Threads
}

// copyMatters leaves out copies that no setting changes, and those too rare to show.
func (m model) copyMatters(group Group) bool {
	total := m.profile.total()
	return group.Copied && group.meanSent() >= alwaysCached && group.Sent >= leastGain*total.Sent
}

// effect is the same for settings that treat this traffic alike, so only one of them needs a trial.
func (m model) effect(tuned v1alpha1.Settings) string {
	c := m.resolve(tuned)
	// By size class, since a change of mode moves calls from one group to another.
	plans := map[string]plan{}
	for i, group := range m.profile.Groups {
		if c.plans[i] != (plan{}) {
			plans[strconv.FormatBool(group.Served)+group.Class] = c.plans[i]
		}
	}
	return digest(plans, c.spin, c.window, c.deferFraction)
}

// copyCost is the calibrated wall time and CPU time of one copy.
func (m model) copyCost(p plan, bytes float64) (wall, cpu float64) {
	machine := m.machine
	if p.onDevice {
		wall = machine.DSA.seconds(bytes)
		return wall, machine.DSA.FixedSeconds + devicePolling*wall
	}
	wall = machine.Streaming.seconds(bytes)
	if p.injected && bytes <= machine.Crossover {
		wall = min(machine.Cached.seconds(bytes), wall/cacheAdvantage)
	} else if p.injected {
		wall = max(machine.Cached.seconds(bytes), wall)
	}
	if p.threads > 1 && machine.Threads > 1 {
		// Threads beyond those that were calibrated are not assumed to help.
		most := max(ratio(machine.Workers.BytesPerSecond, machine.Streaming.BytesPerSecond), 1)
		wall /= 1 + (most-1)*float64(min(p.threads, machine.Threads)-1)/float64(machine.Threads-1)
	}
	if p.offloaded {
		wall += machine.Workers.FixedSeconds
	}
	return wall, wall * float64(p.threads)
}

// wait is the mean seconds that a group's caller waits for a reply, or its server for a request.
func (m model) wait(group Group) float64 {
	if !group.Served {
		return ratio(group.Waiting, group.Timed) / max(1, m.profile.concurrency()/max(1, m.profile.Processes))
	}
	return max(0, ratio(max(1, m.profile.Processes), m.profile.rate())-group.meanLatency())
}

func waitCost(wait, spin float64) (delay, cpu float64) {
	if wait < spin {
		return 0, wait
	}
	return wakeSeconds, spin + wakeSeconds
}

// cost predicts the objective as something to make small: seconds per call or per byte.
func (m model) cost(tuned v1alpha1.Settings) float64 {
	was, is := m.resolve(m.current), m.resolve(tuned)
	total := m.profile.total()
	// What the change adds to the mean call.
	var delay, cpu float64
	for i, group := range m.profile.Groups {
		share := ratio(group.Calls, total.Calls)
		wallWas, cpuWas := m.copyCost(was.plans[i], group.meanSent())
		wallIs, cpuIs := m.copyCost(is.plans[i], group.meanSent())
		// The workload's data may be warmer or colder than the calibration's.
		scale := ratio(ratio(group.Copying, group.Timed), wallWas)
		delayWas, spentWas := waitCost(m.wait(group), was.spin)
		delayIs, spentIs := waitCost(m.wait(group), is.spin)
		delay += share * (scale*(wallIs-wallWas) + delayIs - delayWas)
		cpu += share * (min(scale, 1)*(cpuIs-cpuWas) + spentIs - spentWas)
	}
	shift := func(observed, by float64) float64 { return max(observed+by, observed/10) }
	switch m.objective {
	case v1alpha1.ObjectiveCPU:
		return shift(ratio(m.profile.CPUSeconds, total.Calls), cpu)
	case v1alpha1.ObjectiveThroughput:
		if overlap := ratio(min(total.Copying, total.Waiting), total.Timed); was.window == 1 && is.window > 1 {
			delay -= overlap
		} else if was.window > 1 && is.window == 1 {
			delay += overlap
		}
		period := shift(1/m.profile.rate(), delay/max(1, m.profile.Processes, m.profile.concurrency()))
		return period / max(1, ratio(total.Sent+total.Received, total.Calls))
	default:
		return shift(total.meanLatency(), delay)
	}
}
