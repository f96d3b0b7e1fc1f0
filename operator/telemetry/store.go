package telemetry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
)

// Limits bound a store's memory. A series is a workload on a node, or one of its flows there.
type Limits struct {
	Series, SeriesPerNode int
	// SeriesAlwaysPerNode are a node's even when others have taken all of Series.
	SeriesAlwaysPerNode int
	// Histories is the most workloads and namespaces that have one.
	Histories int
}

// DefaultLimits keep a store under about 500 MiB.
var DefaultLimits = Limits{Series: 150_000, SeriesPerNode: 4096, SeriesAlwaysPerNode: 16, Histories: 15_000}

// Store turns exports into views and histories. Exports are cumulative, so one that is lost costs only detail.
type Store struct {
	limits  Limits
	started time.Time
	hooks   []func(node string, export *metricspb.MetricsData)
	view    atomic.Pointer[View]

	inbox   sync.Mutex
	senders map[string]*sender
	series  int

	past       sync.RWMutex
	total      history
	namespaces map[string]*history
	workloads  map[Name]*workloadHistory
	nodes      map[string]*nodeHistory
}

// sender is a node that reports. Its rates are those that led up to base.
type sender struct {
	newest       time.Time
	base, latest *report
	rates        map[Name]*workloadRates
}

// NewStore returns an empty store.
func NewStore(limits Limits) *Store {
	s := &Store{
		limits: limits, started: time.Now(), senders: map[string]*sender{},
		namespaces: map[string]*history{}, workloads: map[Name]*workloadHistory{}, nodes: map[string]*nodeHistory{},
	}
	s.view.Store(&View{Time: s.started})
	return s
}

// OnExport has hook see every export. Call it before the first. A hook runs on many goroutines at
// once, and must neither change nor keep the export.
func (s *Store) OnExport(hook func(node string, export *metricspb.MetricsData)) {
	s.hooks = append(s.hooks, hook)
}

// Add takes a node's export.
func (s *Store) Add(node string, export *metricspb.MetricsData, now time.Time) {
	for _, hook := range s.hooks {
		hook(node, export)
	}
	s.inbox.Lock()
	previous := &report{}
	if from := s.senders[node]; from != nil && from.latest != nil {
		previous = from.latest
	}
	room := max(min(s.limits.Series-s.series, s.limits.SeriesPerNode-previous.series), s.limits.SeriesAlwaysPerNode-previous.series)
	s.inbox.Unlock()

	read := readReport(export, previous, room, now)

	s.inbox.Lock()
	defer s.inbox.Unlock()
	if s.senders[node] == nil {
		s.senders[node] = &sender{}
	}
	from := s.senders[node]
	switch {
	case from.latest == nil:
		from.base = read
	case now.Before(from.newest):
		return
	default:
		s.series -= from.latest.series
	}
	from.latest, from.newest = read, now
	s.series += read.series
}

// Start takes a view at every step until ctx ends. The steps follow the wall clock, so that replicas agree.
func (s *Store) Start(ctx context.Context) error {
	for {
		next := time.Now().Truncate(Step).Add(Step)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(next)):
			s.Advance(next)
		}
	}
}

// NeedLeaderElection is false, since every replica serves the dashboard.
func (s *Store) NeedLeaderElection() bool { return false }

// Advance takes a view, and adds it to the histories. Only one goroutine may call it.
func (s *Store) Advance(now time.Time) {
	staleAfter := staleAfterIntervals * s.Interval()
	view := newView(now, s.read(now, staleAfter))
	view.StaleAfter = staleAfter
	s.record(view)
	s.view.Store(view)
}

// Interval is how often nodes should report.
func (s *Store) Interval() time.Duration {
	s.inbox.Lock()
	defer s.inbox.Unlock()
	return Interval(len(s.senders))
}

func (s *Store) read(now time.Time, staleAfter time.Duration) []nodeReading {
	s.inbox.Lock()
	defer s.inbox.Unlock()
	readings := make([]nodeReading, 0, len(s.senders))
	for name, from := range s.senders {
		switch silence := now.Sub(from.newest); {
		case silence > Hour.Length():
			delete(s.senders, name)
		case silence > staleAfter:
			readings = append(readings, nodeReading{name: name, newest: from.newest})
		default:
			if rates := ratesBetween(from.base, from.latest); rates != nil {
				from.base, from.rates = from.latest, rates
			}
			readings = append(readings, nodeReading{name, from.newest, from.latest, from.rates})
			continue
		}
		if from.latest != nil {
			s.series -= from.latest.series
		}
		*from = sender{newest: from.newest}
	}
	return readings
}

// record also gives the view the workloads that only the histories still know.
func (s *Store) record(view *View) {
	s.past.Lock()
	defer s.past.Unlock()
	now, last := view.Time, s.view.Load()
	// When there is no room, those that have stopped give way sooner.
	keep := Hour.Length()
	if s.isFull() {
		keep = time.Minute
	}
	for name := range s.workloads {
		if view.Workloads[name] != nil {
			continue
		} else if gone := last.Workloads[name]; gone == nil || now.Sub(gone.Newest) > keep {
			delete(s.workloads, name)
		} else {
			view.Workloads[name] = &Workload{Name: name, Newest: gone.Newest, Settings: gone.Settings}
		}
	}
	maps.DeleteFunc(s.namespaces, func(_ string, h *history) bool { return now.Sub(h.updated) > keep })
	maps.DeleteFunc(s.nodes, func(name string, _ *nodeHistory) bool { return view.Nodes[name] == nil })

	var total Load
	namespaces := map[string]*Load{}
	for name, workload := range view.Workloads {
		if h := historyOf(s, s.workloads, name); h != nil {
			h.record(now, workload)
		} else {
			view.Truncated = true
		}
		if workload.Measured {
			if namespaces[name.Namespace] == nil {
				namespaces[name.Namespace] = new(Load)
			}
			workload.AddTo(namespaces[name.Namespace])
		}
	}
	for name, load := range namespaces {
		total.Add(load)
		if h := historyOf(s, s.namespaces, name); h != nil {
			h.add(now, load)
		}
	}
	for name, node := range view.Nodes {
		if !node.Reporting {
			continue
		} else if s.nodes[name] == nil {
			s.nodes[name] = new(nodeHistory)
		}
		s.nodes[name].record(now, node)
	}
	if len(namespaces) > 0 {
		s.total.add(now, &total)
	}
}

func (s *Store) isFull() bool { return len(s.workloads)+len(s.namespaces) >= s.limits.Histories }

// historyOf begins a history if there is room, and is otherwise nil.
func historyOf[K comparable, H any](s *Store, histories map[K]*H, key K) *H {
	if histories[key] == nil && !s.isFull() {
		histories[key] = new(H)
	}
	return histories[key]
}

// View is the newest one.
func (s *Store) View() *View { return s.view.Load() }

// Started is when the store's history begins.
func (s *Store) Started() time.Time { return s.started }

// TotalSeries is the traffic of every namespace together.
func (s *Store) TotalSeries(w Window) []Point[Summary] {
	s.past.RLock()
	defer s.past.RUnlock()
	return s.total.series(w, s.View().Time)
}

// NamespaceSeries is the traffic of a namespace's workloads.
func (s *Store) NamespaceSeries(namespace string, w Window) []Point[Summary] {
	s.past.RLock()
	defer s.past.RUnlock()
	return s.namespaces[namespace].series(w, s.View().Time)
}

// NodeSeries is a node's traffic and its levels, which have the same times.
func (s *Store) NodeSeries(name string, w Window) ([]Point[Summary], []Point[Gauges]) {
	s.past.RLock()
	defer s.past.RUnlock()
	h, now := s.nodes[name], s.View().Time
	if h == nil {
		return nil, nil
	}
	return h.series(w, now), h.gauges[w].since(now.Add(-w.Length()))
}

// Past is what a workload did within a window.
type Past struct {
	Series []Point[Summary]
	// Sizes are counts of calls.
	Sizes   Sizes
	Changes []Change
}

// WorkloadPast is empty for a workload that has no history.
func (s *Store) WorkloadPast(name Name, w Window) (past Past) {
	s.past.RLock()
	defer s.past.RUnlock()
	h, now := s.workloads[name], s.View().Time
	if h == nil {
		return past
	}
	start := now.Add(-w.Length())
	past.Series = h.series(w, now)
	for _, minute := range h.sizes.since(start) {
		past.Sizes.add(&minute.Value, 1)
	}
	past.Changes = slices.DeleteFunc(slices.Clone(h.changes), func(c Change) bool { return c.Time.Before(start) })
	return past
}
