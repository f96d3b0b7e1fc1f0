package telemetry

import (
	"slices"
	"time"
)

const pointsPerWindow = 60

// Window is how far back a series goes. Each has the same number of points.
type Window int

// The windows.
const (
	FiveMinutes Window = iota
	QuarterHour
	Hour
	windows
)

// Step is the time between the window's points.
func (w Window) Step() time.Duration { return [windows]time.Duration{Step, 3 * Step, 12 * Step}[w] }

// Length is the time that the window covers.
func (w Window) Length() time.Duration { return pointsPerWindow * w.Step() }

// slot numbers the step that ends at or after a time.
func (w Window) slot(at int64) int64 { return (at - 1) / int64(w.Step().Seconds()) }

// Point is a value and the end of the step that it is for.
type Point[T any] struct {
	Time  time.Time
	Value T
}

// ring keeps one window's points. It has its full size from the start.
type ring[T any] [pointsPerWindow]struct {
	at    uint32
	value T
}

// open gives the value of the step that now is in, which is zero when that step begins.
func (r *ring[T]) open(w Window, now time.Time) *T {
	entry := &r[w.slot(now.Unix())%pointsPerWindow]
	if w.slot(int64(entry.at)) != w.slot(now.Unix()) {
		entry.value = *new(T)
	}
	entry.at = uint32(now.Unix())
	return &entry.value
}

// since gives the points after a time, oldest first.
func (r *ring[T]) since(start time.Time) (points []Point[T]) {
	for _, entry := range r {
		if int64(entry.at) > start.Unix() {
			points = append(points, Point[T]{time.Unix(int64(entry.at), 0).UTC(), entry.value})
		}
	}
	slices.SortFunc(points, func(a, b Point[T]) int { return a.Time.Compare(b.Time) })
	return points
}

// history is a load over each window. Only the newest step keeps its histogram.
type history struct {
	updated time.Time
	windows [windows]struct {
		points ring[Summary]
		sum    Load
		loads  float32
	}
}

func (h *history) add(now time.Time, load *Load) {
	for w := range windows {
		window := &h.windows[w]
		if w.slot(h.updated.Unix()) != w.slot(now.Unix()) {
			window.sum, window.loads = Load{}, 0
		}
		window.sum.Add(load)
		window.loads++
		*window.points.open(w, now) = window.sum.meanOf(window.loads)
	}
	h.updated = now
}

func (h *history) series(w Window, now time.Time) []Point[Summary] {
	if h == nil {
		return nil
	}
	return h.windows[w].points.since(now.Add(-w.Length()))
}

const mostChanges = 32

// Change is a moment at which a workload's pods began to report other settings.
type Change struct {
	Time     time.Time
	Settings []SettingChange
}

// SettingChange is one setting before and after.
type SettingChange struct{ From, To Setting }

type workloadHistory struct {
	history
	// sizes are counts of calls by the minute.
	sizes    ring[Sizes]
	settings []Setting
	changes  []Change
}

func (h *workloadHistory) record(now time.Time, workload *Workload) {
	if workload.Measured {
		h.add(now, &workload.Load)
		h.sizes.open(Hour, now).add(&workload.sizes, float32(Step.Seconds()))
	}
	if len(workload.Settings) == 0 {
		return
	}
	var changed []SettingChange
	for _, to := range workload.Settings {
		at := slices.IndexFunc(h.settings, func(s Setting) bool { return s.Key == to.Key })
		// Defaults differ between nodes, and nobody chose that.
		if at >= 0 && h.settings[at].Value != to.Value && (h.settings[at].Source != "default" || to.Source != "default") {
			changed = append(changed, SettingChange{h.settings[at], to})
		}
	}
	if h.settings = workload.Settings; changed != nil {
		h.changes = append(h.changes[max(len(h.changes)+1-mostChanges, 0):], Change{now, changed})
	}
}

type nodeHistory struct {
	history
	gauges [windows]ring[Gauges]
}

func (h *nodeHistory) record(now time.Time, node *Node) {
	h.add(now, &node.Load)
	for w := range windows {
		*h.gauges[w].open(w, now) = node.Gauges
	}
}
