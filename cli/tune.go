package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/tuner"
)

// tunedWorkload is what `memlane tune` reports.
type tunedWorkload struct {
	tuner.Name
	// Policy governs it, and is named as `memlane policy` takes it.
	Policy string `json:"policy"`
	// Tuning is absent until the tuner has looked at it.
	Tuning *v1alpha1.Tuning `json:"tuning,omitempty"`
	// Applied is what --apply wrote.
	Applied v1alpha1.Settings `json:"applied,omitempty"`

	// aliases are its other names, and sharers the other workloads under its policy.
	aliases, sharers []string
}

func newTuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune WORKLOAD",
		Short: "Show what the tuner recommends for a workload, and why",
		Long: `The tuner runs in the operator, or in "memlane up". This shows its state, its recommendation and its
latest decisions, each with the evidence. --apply writes the recommendation into the workload's
policy, as you; the tuner then leaves those fields alone. To have it try settings on live calls and
keep the best by itself, set autotune.mode=apply with "memlane policy set".`,
		Example: `  memlane tune detector
  memlane tune deployment/detector -n vision --apply`,
		Args: needs("a workload's name", 1),
	}
	sidecar, where, output := addTargetFlags(cmd), addPlaceFlags(cmd), addOutputFlag(cmd)
	apply := cmd.Flags().Bool("apply", false, "write the recommendation into the workload's policy")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := where.choose(false)
		if err != nil {
			return err
		}
		var workloads []tunedWorkload
		var policies policyStore
		if c != nil {
			policies = clusterPolicies{c}
			workloads, err = c.tunedWorkloads(cmd.Context())
		} else {
			policies = localPolicies{sidecar.client()}
			workloads, err = sidecar.tunedWorkloads(cmd.Context())
		}
		var r report
		var w tunedWorkload
		if err == nil {
			w, err = findWorkload(workloads, args[0])
		}
		if w.describe(&r); err == nil && *apply {
			err = w.apply(cmd.Context(), policies, &r)
		} else if err == nil {
			w.suggest(&r)
		}
		if err != nil {
			return explainIn(c, err)
		}
		return output.write(cmd, w, &r)
	}
	return cmd
}

func (c *cluster) tunedWorkloads(ctx context.Context) ([]tunedWorkload, error) {
	policies, err := c.policies(ctx, client.InNamespace(c.namespace))
	found, pods := map[string]tunedWorkload{}, map[string]int32{}
	for _, policy := range policies {
		for _, entry := range policy.Status.Workloads {
			// The policy that governs most of its pods speaks for it.
			if _, seen := found[entry.ID()]; seen && entry.Pods <= pods[entry.ID()] {
				continue
			}
			w := tunedWorkload{
				Name: tuner.Name{Namespace: c.namespace, Workload: entry.ID()}, Policy: policy.Name, Tuning: entry.Tuning,
				aliases: []string{entry.Name, entry.String()},
			}
			for _, other := range policy.Status.Workloads {
				if other.Pods > 0 && other.Workload != entry.Workload {
					w.sharers = append(w.sharers, other.String())
				}
			}
			found[entry.ID()], pods[entry.ID()] = w, entry.Pods
		}
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("no workload uses memlane in the namespace %s; give another with -n", c.namespace)
	}
	return slices.Collect(maps.Values(found)), err
}

func (t *target) tunedWorkloads(ctx context.Context) ([]tunedWorkload, error) {
	records, err := t.tunerRecords(ctx)
	if err == nil && len(records) == 0 {
		err = errors.New("not enough data: the tuner has seen no workload yet; start one, and give it ten seconds")
	}
	var workloads []tunedWorkload
	for _, record := range records {
		workloads = append(workloads, tunedWorkload{Name: record.Name, Policy: record.String(), Tuning: record.Tuning})
	}
	return workloads, err
}

func findWorkload(workloads []tunedWorkload, name string) (tunedWorkload, error) {
	slices.SortFunc(workloads, func(a, b tunedWorkload) int { return cmp.Compare(a.String(), b.String()) })
	var all, matching []string
	var match tunedWorkload
	for _, w := range workloads {
		if w.Workload == name || w.String() == name {
			return w, nil
		}
		if all = append(all, w.Workload); slices.ContainsFunc(w.aliases, func(alias string) bool { return strings.EqualFold(alias, name) }) {
			match, matching = w, append(matching, w.Workload)
		}
	}
	switch len(matching) {
	case 0:
		return match, fmt.Errorf("there is no workload %s; use one of %s", name, few(all))
	case 1:
		return match, nil
	}
	return match, fmt.Errorf("several workloads are named %s; use one of %s", name, few(matching))
}

func (w *tunedWorkload) describe(r *report) {
	r.row("Workload", w.Name)
	r.row("Policy", w.Policy)
	t := w.Tuning
	if t == nil {
		r.row("State", "not enough data: the tuner has yet to look at it")
		return
	}
	r.row("Objective", cmp.Or(t.Objective, "-"))
	r.row("State", t.Message)
	if t.Search.ResumeTime != nil {
		r.row("Next search", t.Search.ResumeTime.UTC().Format(time.RFC3339)+", or when the traffic changes")
	}
	if t.Traffic != nil {
		r.row("Traffic", tuner.DescribeTraffic(t.Traffic))
	}
	if len(t.Settings) > 0 {
		r.row("Tuned", strings.Join(assignmentsOf(t.Settings), " "))
	}
	if advice := t.Recommendation; advice != nil {
		r.endParagraph()
		for _, change := range advice.Changes {
			r.row("Recommends", change.Key+": "+change.From+" -> "+change.To)
		}
		r.row("Because", advice.Reason)
		r.row("Evidence", tuner.DescribeEvidence(&advice.Evidence))
	}
	if r.endParagraph(); len(t.Decisions) > 0 {
		r.row("TIME", "DECISION", "CHANGE", "WHY")
	}
	for _, decision := range t.Decisions {
		r.row(decision.Time.UTC().Format(time.RFC3339), decision.Outcome, tuner.DescribeChanges(decision.Changes), decision.Message)
	}
}

func (w *tunedWorkload) suggest(r *report) {
	if w.Tuning != nil && w.Tuning.Recommendation != nil {
		r.endParagraph()
		r.row("Add --apply to write the recommendation into the policy.")
	}
}

func (w *tunedWorkload) apply(ctx context.Context, policies policyStore, r *report) error {
	r.endParagraph()
	if w.Tuning == nil || w.Tuning.Recommendation == nil {
		r.row("There is no recommendation, so nothing was changed.")
		return nil
	}
	advice := w.Tuning.Recommendation
	before, after, err := policies.set(ctx, w.Policy, policyEdit{assignments: assignmentsOf(advice.Settings)})
	if err != nil {
		return err
	}
	w.Applied = advice.Settings
	if describeChange(r, before, after, false); len(w.sharers) > 0 {
		r.endParagraph()
		r.row("That policy also governs " + few(w.sharers) + ".")
	}
	return nil
}

func assignmentsOf(settings v1alpha1.Settings) []string {
	var assignments []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		assignments = append(assignments, key+"="+settings[key])
	}
	return assignments
}
