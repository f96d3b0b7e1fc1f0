package tuner

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// longestSpin bounds what a wait may burn. `polling.strategy: spin` has no bound, and keeps a core
// busy when the traffic stops, so only a person chooses it.
const longestSpin = 5 * time.Millisecond

// move is a change that may help, and why.
type move struct {
	to     v1alpha1.Settings
	reason string
}

// candidate is where a move leads.
type candidate struct {
	settings v1alpha1.Settings
	effect   string
	reason   string
	cost     float64
}

// neighbours lists the settings that are one move from these and would treat the traffic
// differently, the most promising first. None has a field that a person has set.
func (m model) neighbours(from v1alpha1.Settings) []candidate {
	now := m.resolve(from)
	moves := slices.Concat(m.resets(from), m.windowMoves(now), m.copyMoves(now), m.waitMoves(now))
	seen := map[string]bool{m.effect(from): true}
	var candidates []candidate
	for _, move := range moves {
		settings := overlay(overlay(from, move.to), automatic(m.pinned))
		if effect := m.effect(settings); !seen[effect] {
			seen[effect] = true
			candidates = append(candidates, candidate{settings, effect, move.reason, m.cost(settings)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.cost, b.cost) })
	return candidates
}

// resets come first, so that `auto` is preferred to a value with the same effect.
func (m model) resets(from v1alpha1.Settings) []move {
	const reason = "the calibrated default may suit the present traffic"
	moves := []move{{automatic(from), reason}}
	for _, key := range slices.Sorted(maps.Keys(from)) {
		moves = append(moves, move{v1alpha1.Settings{key: v1alpha1.Auto}, reason})
	}
	return moves
}

func (m model) windowMoves(now conduct) []move {
	if now.window == 0 {
		return nil
	}
	depth := func(depth int) v1alpha1.Settings {
		return v1alpha1.Settings{v1alpha1.KeyMode: v1alpha1.Auto, v1alpha1.KeyPipelineDepth: strconv.Itoa(depth)}
	}
	moves := []move{{v1alpha1.Settings{v1alpha1.KeyMode: "sync", v1alpha1.KeyPipelineDepth: v1alpha1.Auto}, "one call at a time leaves the cores and the cache to that call"}}
	if now.window > 2 {
		moves = append(moves, move{depth(max(2, now.window/2)), "fewer calls under way queue less, and use less memory"})
	}
	if now.window < 64 && m.objective != v1alpha1.ObjectiveLatency {
		moves = append(moves, move{depth(2 * now.window), "more calls under way overlap more of the copying with the serving"})
	}
	return moves
}

func (m model) copyMoves(now conduct) []move {
	var moves []move
	for i, group := range m.profile.Groups {
		if !m.copyMatters(group) {
			continue
		}
		p, bytes := now.plans[i], group.meanSent()
		add := func(key, value, reason string) {
			moves = append(moves, move{v1alpha1.Settings{key: value}, fmt.Sprintf(reason, describeBytes(bytes))})
		}
		// A size class spans a factor of four, and a threshold goes at its edge.
		upper := math.Pow(4, math.Ceil(math.Log2(bytes)/2))
		if p.threads > 1 {
			add(v1alpha1.KeyCopyThreads, "1", "one thread copies %s with the least CPU")
			add(v1alpha1.KeyCopyThreads, strconv.Itoa(p.threads/2), "fewer threads on a copy of %s leave cores to the rest of the work")
			add(v1alpha1.KeyCopyThreads, strconv.Itoa(p.threads*2), "more threads may finish a copy of %s sooner")
		}
		if p.offloaded {
			add(v1alpha1.KeyOffloadThreshold, quantity(2*upper), "handing over a copy of %s may cost more than it saves")
		} else if bytes >= 16<<10 {
			add(v1alpha1.KeyOffloadThreshold, quantity(upper/4), "a copy of %s may be large enough to hand over")
		}
		if p.injected {
			add(v1alpha1.KeyCacheInjection, "never", "a copy of %s around the cache need not read its destination")
		} else {
			add(v1alpha1.KeyCacheInjection, "always", "the receiver may find a payload of %s in the cache")
		}
		if p.onDevice {
			add(v1alpha1.KeyEngine, "cpu", "the CPU may copy %s sooner than DSA")
			add(v1alpha1.KeyDeferFraction, "50%", "waking earlier notices sooner that a copy of %s is done")
		}
	}
	return moves
}

func (m model) waitMoves(now conduct) []move {
	busiest := slices.MaxFunc(m.profile.Groups, func(a, b Group) int { return cmp.Compare(a.Calls, b.Calls) })
	wait := seconds(m.wait(busiest))
	budget := func(budget time.Duration) v1alpha1.Settings {
		return v1alpha1.Settings{v1alpha1.KeyStrategy: v1alpha1.Auto, v1alpha1.KeySpinBudget: fmt.Sprintf("%dus", budget.Microseconds())}
	}
	lasts := "a wait lasts about " + describeSeconds(wait.Seconds())
	moves := []move{{
		v1alpha1.Settings{v1alpha1.KeyStrategy: "block", v1alpha1.KeySpinBudget: v1alpha1.Auto},
		lasts + ", and blocking frees the core meanwhile",
	}}
	if now.spin == 0 {
		moves = append(moves, move{v1alpha1.Settings{v1alpha1.KeyStrategy: v1alpha1.Auto, v1alpha1.KeySpinBudget: v1alpha1.Auto}, lasts + ", and spinning saves a wake-up"})
	}
	// Coarse steps, so that noise in the wait does not make new candidates.
	for _, covering := range []time.Duration{20 * time.Microsecond, defaultSpin, time.Millisecond, longestSpin} {
		if covering < 2*wait {
			continue
		}
		if longer := covering.Seconds() > now.spin; longer && m.objective != v1alpha1.ObjectiveCPU {
			moves = append(moves, move{budget(covering), lasts + ", and spinning through it saves a wake-up"})
		} else if !longer && m.objective == v1alpha1.ObjectiveCPU {
			moves = append(moves, move{budget(covering), lasts + ", so a longer spin is wasted on pauses"})
		}
		break
	}
	return moves
}

func quantity(bytes float64) string {
	return resource.NewQuantity(int64(min(bytes, 1<<40)), resource.BinarySI).String()
}
