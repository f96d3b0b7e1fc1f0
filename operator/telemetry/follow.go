package telemetry

import (
	"context"
	"slices"
	"time"

	"memlane.io/memlane/operator/api/admin"
)

// trialStep is how often a node reports during a trial, each report being one sample for the tuner.
const trialStep = time.Second

// Follow gives deliver a sidecar's export, or why there is none, at every step until ctx ends.
// Nothing is queued: the next export has all that one which was not delivered had.
func Follow(ctx context.Context, sidecar *admin.Client, deliver func(export []byte, err error)) {
	ticks := time.NewTicker(trialStep)
	defer ticks.Stop()
	for tick := 0; ; tick++ {
		asking, cancel := context.WithTimeout(ctx, Step)
		// The second export gives the first rates.
		if tick == 1 || tick%int(Step/trialStep) == 0 || hasTrial(asking, sidecar) {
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
