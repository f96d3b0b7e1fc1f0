package telemetry

import (
	"time"
	"unique"
)

// workloadRates is what a workload did on one node between two reports, per second.
type workloadRates struct {
	flows     []flowRates
	cpu       float32
	sizes     Sizes
	fallbacks map[string]float32
}

type flowRates struct {
	flow    unique.Handle[Flow]
	traffic Traffic
}

// ratesBetween compares two of a node's reports. It is nil if no time lies between them.
func ratesBetween(before, after *report) map[Name]*workloadRates {
	// The node's own clock leaves out the network's jitter, unless it has been set.
	elapsed := after.arrived.Sub(before.arrived)
	if own := after.exported.Sub(before.exported); own > 0 && (own-elapsed).Abs() < longestInterval {
		elapsed = own
	}
	if elapsed < time.Millisecond {
		return nil
	}
	if before.instance != after.instance {
		before = &report{}
	}
	g := growth{seconds: elapsed.Seconds(), unsure: before.truncated}

	all := make(map[Name]*workloadRates, len(after.workloads))
	for name, now := range after.workloads {
		then := before.workloads[name]
		if then == nil && g.unsure {
			continue
		} else if then == nil {
			then = &workloadReport{}
		}
		rates := &workloadRates{cpu: g.of(then.cpu, now.cpu), flows: make([]flowRates, 0, len(now.flows))}
		for i := range now.sizes {
			rates.sizes[i] = g.of(then.sizes[i], now.sizes[i])
		}
		for reason, count := range now.fallbacks {
			if rate := g.of(then.fallbacks[reason], count); rate > 0 {
				if rates.fallbacks == nil {
					rates.fallbacks = map[string]float32{}
				}
				rates.fallbacks[reason] = rate
			}
		}
		for flow, counted := range now.flows {
			if traffic := g.ofFlow(then.flows[flow], counted); traffic != (Traffic{}) {
				rates.flows = append(rates.flows, flowRates{flow, traffic})
			}
		}
		all[name] = rates
	}
	return all
}

// growth turns cumulative counters into rates. One that is new, or was reset, has counted from 0.
type growth struct {
	seconds float64
	// unsure is whether a flow that looks new may only have been left out of the earlier report.
	unsure bool
}

func (g growth) of(then, now float64) float32 {
	if now < then {
		then = 0
	}
	return float32((now - then) / g.seconds)
}

func (g growth) ofFlow(then, now *flowReport) (traffic Traffic) {
	if then == nil || now.counts[calls] < then.counts[calls] || (then.started != 0 && now.started > then.started) {
		if g.unsure {
			return traffic
		}
		then = &flowReport{}
	}
	for i := range traffic {
		traffic[i] = float32(max(now.counts[i]-then.counts[i], 0) / g.seconds)
	}
	return traffic
}
