package dashboard

import (
	"time"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

func (r *request) freshness(newest time.Time) api.Freshness {
	f := api.Freshness{Now: time.Now().UTC(), HistorySince: r.Store.Started().UTC()}
	if newest = newest.UTC(); !newest.IsZero() {
		f.NewestReport, f.Stale = &newest, r.view.Time.Sub(newest) > r.view.StaleAfter
	}
	return f
}

func (r *request) stepSeconds() int { return int(r.window.Step().Seconds()) }

func ratesOf(s telemetry.Summary) api.Rates {
	rates := api.Rates{
		CallsPerSecond: float64(s.Made), ServedPerSecond: float64(s.Served), ErrorsPerSecond: float64(s.Errors),
		BytesPerSecond: float64(s.Bytes), CPUCores: float64(s.CPU),
	}
	if p50, p99 := float64(s.P50), float64(s.P99); p50 > 0 {
		rates.P50Seconds, rates.P99Seconds = &p50, &p99
	}
	return rates
}

// ratesOfCalls is for an edge or an operation, whose calls are callsPerSecond whichever end counted them.
func ratesOfCalls(traffic *telemetry.Traffic) api.Rates {
	load := telemetry.Load{Traffic: *traffic, Made: traffic.Calls()}
	return ratesOf(load.Summary())
}

func pointOf(p telemetry.Point[telemetry.Summary]) api.Point {
	return api.Point{Time: p.Time, Rates: ratesOf(p.Value)}
}

func pointWithPhases(p telemetry.Point[telemetry.Summary]) api.Point {
	point, phases := pointOf(p), p.Value.Phases
	if point.P50Seconds != nil {
		point.Phases = &api.Phases{
			QueuedSeconds: float64(phases[0]), CopyingSeconds: float64(phases[1]), WaitingSeconds: float64(phases[2]), HandlerSeconds: float64(phases[3]),
		}
	}
	return point
}
