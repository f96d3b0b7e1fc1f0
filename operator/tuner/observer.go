package tuner

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	// A profile fades with this time constant, or the shorter one while it has calls to spare.
	longMemory, shortMemory = time.Minute, 10 * time.Second
	callsToSpare            = 1000

	// A sample takes in every node's export of about one second.
	shortestSample = 700 * time.Millisecond

	forgetAfter = 5 * time.Minute
	mostReports = 200_000
)

// Name is a workload as the sidecars know it.
type Name struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
}

func (n Name) String() string { return n.Namespace + "/" + n.Workload }

// Observer keeps what the tuner needs of the sidecars' metrics, in memory that does not grow with time.
// Its zero value is ready for use, from any number of goroutines.
type Observer struct {
	mu        sync.Mutex
	workloads map[Name]*observed
	reports   int
	swept     time.Time
}

// observed is one workload on all of its nodes.
type observed struct {
	nodes map[string]report
	// recent is a sum in which older calls count for less.
	recent  totals
	seconds float64
	updated time.Time
	trials  map[string]*trialRecord
}

// report is what a node last said of a workload.
type report struct {
	*totals
	instance string
	at       time.Time
}

type trialRecord struct {
	samples []Sample
	open    Sample
	// closed is when the last sample was; reported is when a node last had the trial.
	closed, reported time.Time
}

// Observe takes a node's cumulative metrics.
func (o *Observer) Observe(node string, export *metricspb.MetricsData) {
	o.observe(time.Now(), node, export)
}

func (o *Observer) observe(now time.Time, node string, export *metricspb.MetricsData) {
	instance, workloads := readExport(export)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sweep(now)
	for name, is := range workloads {
		w := cmp.Or(o.workloads[name], &observed{nodes: map[string]report{}, recent: totals{kinds: map[Kind]Tally{}}, updated: now})
		was, known := w.nodes[node]
		if !known {
			if o.reports >= mostReports {
				continue
			}
			o.reports++
		}
		o.workloads[name], w.nodes[node] = w, report{is, instance, now}
		// Counts from before the first look, or across a restart, span an unknown time.
		if known && was.instance == instance {
			w.addTraffic(now, was.totals, is)
			w.addTrials(now, was.totals, is)
		}
	}
}

func (o *Observer) sweep(now time.Time) {
	if o.workloads == nil {
		o.workloads = map[Name]*observed{}
	}
	if now.Sub(o.swept) < time.Minute {
		return
	}
	o.swept, o.reports = now, 0
	maps.DeleteFunc(o.workloads, func(_ Name, w *observed) bool {
		maps.DeleteFunc(w.nodes, func(_ string, r report) bool { return now.Sub(r.at) > forgetAfter })
		maps.DeleteFunc(w.trials, func(_ string, t *trialRecord) bool { return now.Sub(t.reported) > time.Minute })
		o.reports += len(w.nodes)
		return len(w.nodes) == 0
	})
}

func (w *observed) fade(now time.Time) {
	elapsed := max(now.Sub(w.updated), 0)
	var calls float64
	for _, sum := range w.recent.kinds {
		calls += sum.Calls
	}
	memory := longMemory
	if calls > callsToSpare {
		memory = shortMemory
	}
	weight := math.Exp(-elapsed.Seconds() / memory.Seconds())
	if calls*weight < 0.5 {
		// Idle time before the traffic says nothing about it.
		weight = 0
	}
	for kind, sum := range w.recent.kinds {
		if w.recent.kinds[kind] = (Tally{}).plus(sum, weight); sum.Calls*weight < 0.01 {
			delete(w.recent.kinds, kind)
		}
	}
	w.recent.mapCalls *= weight
	w.recent.cpuSeconds *= weight
	w.seconds, w.updated = w.seconds*weight+elapsed.Seconds(), now
}

// addTraffic skips a sum that has fallen, as it does when the sidecar drops an idle series.
func (w *observed) addTraffic(now time.Time, was, is *totals) {
	w.fade(now)
	for kind, sum := range is.kinds {
		added := sum.plus(was.kinds[kind], -1)
		recent, known := w.recent.kinds[kind]
		if added.Calls > 0 && min(added.Sent, added.Received, added.Timed, added.Latency) >= 0 && (known || len(w.recent.kinds) < mostKinds) {
			w.recent.kinds[kind] = recent.plus(added, 1)
		}
	}
	w.recent.mapCalls += max(is.mapCalls-was.mapCalls, 0)
	w.recent.cpuSeconds += max(is.cpuSeconds-was.cpuSeconds, 0)
}

func (w *observed) addTrials(now time.Time, was, is *totals) {
	for id, sum := range is.trials {
		trial := w.trials[id]
		if trial == nil {
			if len(w.trials) >= mostTrialsAtOnce {
				continue
			}
			if trial = (&trialRecord{}); w.trials == nil {
				w.trials = map[string]*trialRecord{}
			}
			w.trials[id] = trial
		}
		trial.reported = now
		if added := sum.plus(was.trials[id], -1); min(added.Control.Calls, added.Candidate.Calls) >= 0 {
			trial.open = trial.open.plus(added, 1)
		}
		if trial.open.isFull() && now.Sub(trial.closed) >= shortestSample && len(trial.samples) < 2*mostPairs {
			trial.samples, trial.open, trial.closed = append(trial.samples, trial.open), Sample{}, now
		}
	}
}

// Profile gives a workload's recent traffic, and the node where it has made or served the most calls.
func (o *Observer) Profile(name Name, now time.Time) (profile Profile, node string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.workloads[name]
	if w == nil || now.Sub(w.updated) > longMemory {
		return Profile{}, ""
	}
	profile = Profile{Seconds: w.seconds, MapCalls: w.recent.mapCalls, CPUSeconds: w.recent.cpuSeconds}
	for kind, sum := range w.recent.kinds {
		profile.Groups = append(profile.Groups, Group{kind, sum})
	}
	slices.SortFunc(profile.Groups, func(a, b Group) int { return cmp.Compare(fmt.Sprint(a.Kind), fmt.Sprint(b.Kind)) })
	most := -1.0
	for _, at := range slices.Sorted(maps.Keys(w.nodes)) {
		var calls float64
		for _, sum := range w.nodes[at].kinds {
			calls += sum.Calls
		}
		if profile.Processes += w.nodes[at].processes; calls > most {
			node, most = at, calls
		}
	}
	return profile, node
}

// Samples gives those of the trial in a workload's state, if it has one.
func (o *Observer) Samples(name Name, state *v1alpha1.Tuning) []Sample {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w := o.workloads[name]; w != nil && state != nil && state.Trial != nil && w.trials[state.Trial.ID] != nil {
		return slices.Clone(w.trials[state.Trial.ID].samples)
	}
	return nil
}

// Names lists the workloads that have been reported lately.
func (o *Observer) Names() []Name {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.workloads))
}
