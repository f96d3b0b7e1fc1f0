package telemetry

import (
	"cmp"
	"maps"
	"slices"
	"time"
	"unique"
)

// View is the cluster's traffic at one moment. It never changes, so any number of requests can read it.
type View struct {
	Time time.Time
	// StaleAfter is how long a node may be silent and still count as reporting.
	StaleAfter time.Duration
	// Workloads has those of the last hour.
	Workloads map[Name]*Workload
	// Nodes has those that reported in the last hour.
	Nodes map[string]*Node
	// Newest is when the last report arrived.
	Newest time.Time
	// Truncated is whether some series, or some workloads' histories, found no room.
	Truncated bool
}

// Workload is a workload's traffic over all the nodes that report it.
type Workload struct {
	Name Name
	// Load has both the calls that it makes and those that it answers.
	Load  Load
	Flows []FlowTraffic
	// Fallbacks are copies per second, by reason.
	Fallbacks map[string]float32
	// Settings are those that most of its processes have.
	Settings []Setting
	// Nodes is empty once its reports have stopped.
	Nodes  []string
	Newest time.Time
	// Measured is false until two reports have given rates.
	Measured bool

	sizes Sizes
}

// FlowTraffic is the traffic of one flow.
type FlowTraffic struct {
	flow    unique.Handle[Flow]
	Traffic *Traffic
}

// Flow is whose traffic it is.
func (f FlowTraffic) Flow() Flow { return f.flow.Value() }

// AddTo adds the workload to a total, in which each call counts once: at its caller.
func (w *Workload) AddTo(total *Load) {
	total.CPU += w.Load.CPU
	for _, flow := range w.Flows {
		total.addOnce(flow.Flow(), flow.Traffic)
	}
}

func (l *Load) addOnce(flow Flow, traffic *Traffic) {
	if flow.Served {
		l.Served += traffic.Calls()
	} else {
		l.Made += traffic.Calls()
		l.Traffic.Add(traffic)
	}
}

// Node is what a node last reported.
type Node struct {
	Newest time.Time
	// Reporting is false, and the rest empty, once its reports have stopped.
	Reporting bool
	Load      Load
	Gauges    Gauges
	// Occupancy is the descriptors in each DSA queue.
	Occupancy map[string]float32
	Workloads []Name
}

// nodeReading is a node's part of a view.
type nodeReading struct {
	name   string
	newest time.Time
	// latest is nil for a stale node, and rates for one that has reported only once.
	latest *report
	rates  map[Name]*workloadRates
}

func newView(now time.Time, readings []nodeReading) *View {
	view := &View{Time: now, Workloads: map[Name]*Workload{}, Nodes: make(map[string]*Node, len(readings))}
	settings := map[*Workload][][]settingReport{}
	slices.SortFunc(readings, func(a, b nodeReading) int { return cmp.Compare(a.name, b.name) })
	for _, reading := range readings {
		node := &Node{Newest: reading.newest}
		view.Nodes[reading.name], view.Newest = node, later(view.Newest, reading.newest)
		if reading.latest == nil {
			continue
		}
		node.Reporting, node.Gauges, node.Occupancy = true, reading.latest.gauges, reading.latest.occupancy
		view.Truncated = view.Truncated || reading.latest.truncated
		for name, reported := range reading.latest.workloads {
			workload := view.Workloads[name]
			if workload == nil {
				workload = &Workload{Name: name}
				view.Workloads[name] = workload
			}
			node.Workloads = append(node.Workloads, name)
			workload.Nodes, workload.Newest = append(workload.Nodes, reading.name), later(workload.Newest, reading.newest)
			settings[workload] = append(settings[workload], reported.settings)
			if rates := reading.rates[name]; rates != nil {
				workload.add(rates)
				node.Load.CPU += rates.cpu
				for i := range rates.flows {
					node.Load.addOnce(rates.flows[i].flow.Value(), &rates.flows[i].traffic)
				}
			}
		}
	}
	for workload, reported := range settings {
		workload.Settings = commonest(reported)
	}
	return view
}

// add keeps each node's flows apart and shares their memory, since few readers want them merged.
func (w *Workload) add(rates *workloadRates) {
	w.Measured = true
	w.Load.CPU += rates.cpu
	w.sizes.add(&rates.sizes, 1)
	for reason, rate := range rates.fallbacks {
		if w.Fallbacks == nil {
			w.Fallbacks = map[string]float32{}
		}
		w.Fallbacks[reason] += rate
	}
	for i := range rates.flows {
		flow := FlowTraffic{rates.flows[i].flow, &rates.flows[i].traffic}
		w.Flows = append(w.Flows, flow)
		w.Load.Traffic.Add(flow.Traffic)
		if flow.Flow().Served {
			w.Load.Served += flow.Traffic.Calls()
		} else {
			w.Load.Made += flow.Traffic.Calls()
		}
	}
}

// commonest gives, in the order of their keys, the value of each setting that the most processes have.
func commonest(nodes [][]settingReport) []Setting {
	processes := map[unique.Handle[Setting]]float32{}
	for _, reported := range slices.Concat(nodes...) {
		processes[reported.setting] += reported.processes
	}
	ranked := slices.SortedFunc(maps.Keys(processes), func(a, b unique.Handle[Setting]) int {
		if order := cmp.Compare(a.Value().Key, b.Value().Key); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(processes[b], processes[a]), cmp.Compare(a.Value().Value, b.Value().Value), cmp.Compare(a.Value().Source, b.Value().Source))
	})
	ranked = slices.CompactFunc(ranked, func(a, b unique.Handle[Setting]) bool { return a.Value().Key == b.Value().Key })
	settings := make([]Setting, min(len(ranked), mostSettings))
	for i := range settings {
		settings[i] = ranked[i].Value()
	}
	return settings
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
