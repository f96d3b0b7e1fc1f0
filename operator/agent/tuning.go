package agent

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// tuningInForce is the part of a policy's status that changes live calls. It goes by the spec as
// well, so that switching the tuner off takes effect while the operator is down.
func tuningInForce(policy *v1alpha1.OffloadPolicy) (status v1alpha1.OffloadPolicyStatus) {
	if policy.Spec.Autotune.Mode != v1alpha1.AutotuneApply {
		return status
	}
	for _, entry := range policy.Status.Workloads {
		if tuning := entry.Tuning.InForce(); tuning != nil {
			status.Workloads = append(status.Workloads, v1alpha1.WorkloadStatus{Workload: entry.Workload, Tuning: tuning})
		}
	}
	return status
}

// tuning lists the tuned settings and trials of the node's workloads, and returns a channel that
// closes when those may have changed.
func (v *view) tuning() (admin.Tuning, <-chan struct{}) {
	type workload struct {
		namespace string
		v1alpha1.Workload
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	governing := map[workload]*v1alpha1.OffloadPolicy{}
	for _, p := range v.Pods {
		if p.Finished {
			continue
		}
		w, policy := workload{p.Namespace, v1alpha1.WorkloadOf(&p)}, v1alpha1.SelectPolicy(&p, v.Policies).Policy
		// A sidecar tunes a workload as a whole, which one of two policies has no right to ask.
		if other, seen := governing[w]; seen && other != policy {
			policy = nil
		}
		governing[w] = policy
	}
	all := admin.Tuning{Workloads: []admin.WorkloadTuning{}}
	for w, policy := range governing {
		if policy == nil {
			continue
		}
		at := slices.IndexFunc(policy.Status.Workloads, func(entry v1alpha1.WorkloadStatus) bool { return entry.Workload == w.Workload })
		if at < 0 {
			continue
		}
		if entry, err := admin.NewWorkloadTuning(w.namespace, w.ID(), policy.Status.Workloads[at].Tuning); err == nil {
			all.Workloads = append(all.Workloads, entry)
		} else {
			slog.Warn("cannot read tuned settings, so the defaults apply", "namespace", w.namespace, "policy", policy.Name, "error", err)
		}
	}
	slices.SortFunc(all.Workloads, func(a, b admin.WorkloadTuning) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload))
	})
	return all, v.changed
}

// followTuning never ends the conversation: processes must be admitted even if they cannot be tuned.
func (s *session) followTuning(ctx context.Context) error {
	var pushed admin.Tuning
	for {
		tuning, changed := s.view.tuning()
		if !reflect.DeepEqual(tuning, pushed) {
			if err := s.pushTuning(ctx, tuning); err != nil {
				pushed = admin.Tuning{}
				if !pause(ctx, questionPatience) {
					return ctx.Err()
				}
				slog.Warn("cannot give the sidecar its tuned settings; trying again", "error", err)
				continue
			}
			pushed = tuning
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) pushTuning(ctx context.Context, tuning admin.Tuning) error {
	ctx, cancel := context.WithTimeout(ctx, questionPatience)
	defer cancel()
	refused, err := s.sidecar.SetTuning(ctx, tuning)
	for _, r := range refused {
		slog.Warn("the sidecar refused tuned settings", "namespace", r.Namespace, "workload", r.Workload, "error", r.Error)
	}
	return err
}
