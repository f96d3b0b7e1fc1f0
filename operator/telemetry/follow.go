package telemetry

import (
	"context"
	"slices"
	"time"

	"memlane.io/memlane/operator/api/admin"
)

// Follow gives deliver a sidecar's export, or why there is none, at every interval until ctx ends.
// Nothing is queued: the next export has all that one which was not delivered had.
func Follow(ctx context.Context, sidecar *admin.Client, interval func() time.Duration, deliver func(export []byte, err error)) {
	ticks := time.NewTicker(trialStep)
	defer ticks.Stop()
	// The second export comes soon, since it gives the first rates.
	for tick, due := 0, 0; ; tick++ {
		asking, cancel := context.WithTimeout(ctx, Step)
		if tick >= due || hasTrial(asking, sidecar) {
			if tick > 0 {
				due = tick + int(max(interval(), Step)/trialStep)
			}
			if export, err := sidecar.Metrics(asking); ctx.Err() == nil {
				deliver(export, err)
			}
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
	}
}

func hasTrial(ctx context.Context, sidecar *admin.Client) bool {
	tuning, err := sidecar.Tuning(ctx)
	return err == nil && slices.ContainsFunc(tuning.Value.Workloads, func(w admin.WorkloadTuning) bool {
		return w.Trial != nil && time.Now().Before(w.Trial.ExpiresAt)
	})
}
