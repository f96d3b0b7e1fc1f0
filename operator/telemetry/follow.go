package telemetry

import (
	"context"
	"encoding/json"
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
			if export, err := sidecar.Fetch(asking, ExportPath); ctx.Err() == nil {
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
	var tuning struct {
		Workloads []struct{ Trial struct{ ExpiresAt time.Time } }
	}
	if body, err := sidecar.Fetch(ctx, "/v1/tuning"); err == nil && json.Unmarshal(body, &tuning) == nil {
		for _, workload := range tuning.Workloads {
			if time.Now().Before(workload.Trial.ExpiresAt) {
				return true
			}
		}
	}
	return false
}
