package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// Tuning returns the tuned settings and trials that the sidecar has.
func (c *Client) Tuning(ctx context.Context) (Response[Tuning], error) {
	return call[Tuning](ctx, c, http.MethodGet, "/v1/tuning")
}

// SetTuning replaces every workload's tuned settings and trial. It returns the workloads whose entry
// was refused, which keep what they had. A trial's expiry must be in UTC.
func (c *Client) SetTuning(ctx context.Context, tuning Tuning) ([]RefusedTuning, error) {
	var refused []RefusedTuning
	err := c.put(ctx, "/v1/tuning", tuning, &refused)
	return refused, err
}

// NewWorkloadTuning is the part of the tuner's state that a sidecar acts on.
func NewWorkloadTuning(namespace, workload string, tuning *v1alpha1.Tuning) (WorkloadTuning, error) {
	entry := WorkloadTuning{Namespace: namespace, Workload: workload, Tuned: &Tunables{}}
	err := entry.Tuned.read(tuning.Settings)
	if trial := tuning.Trial; trial != nil {
		// The sidecar lays a candidate over the tuned settings, so one that it drops must say `auto`.
		candidate := v1alpha1.Settings{}
		for _, change := range trial.Changes {
			candidate[change.Key] = change.To
		}
		slice := int(trial.Slice.Milliseconds())
		entry.Trial = &Trial{ID: trial.ID, Share: float64(trial.SharePercent) / 100, SliceMs: &slice, ExpiresAt: trial.ExpiryTime.UTC()}
		err = errors.Join(err, entry.Trial.Candidate.read(candidate))
	}
	return entry, err
}

func (t *Tunables) read(settings v1alpha1.Settings) error {
	text, err := json.Marshal(settings.SpecPatch())
	if err != nil {
		return err
	}
	return json.Unmarshal(text, t)
}
