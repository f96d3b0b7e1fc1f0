package cli

import (
	"context"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// explanation is which policy governs a pod, and why.
type explanation struct {
	Pod         string                   `json:"pod"`
	Workload    v1alpha1.Workload        `json:"workload"`
	UsesMemlane bool                     `json:"usesMemlane"`
	Policy      string                   `json:"policy,omitempty"`
	Reason      v1alpha1.SelectionReason `json:"reason"`
	Explanation string                   `json:"explanation"`
	Overridden  []overriddenPolicy       `json:"overridden"`
	Spec        spec                     `json:"spec"`
}

type overriddenPolicy struct {
	Policy      string `json:"policy"`
	Explanation string `json:"explanation"`
	Conflict    bool   `json:"conflict"`
}

func newPolicyExplainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "explain POD", Short: "Show which policy governs a pod, and why", Args: needs("a pod's name", 1)}
	where, output := addKubeFlags(cmd), addOutputFlag(cmd)
	cmd.ValidArgsFunction = where.completeFirst(podKind, cobra.NoFileCompletions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := where.connect()
		if err != nil {
			return err
		}
		e, err := c.explainPolicy(cmd.Context(), args[0])
		if err != nil {
			return c.explain(err)
		}
		var r report
		e.describe(&r)
		return output.write(cmd, e, &r)
	}
	return cmd
}

func (c *cluster) explainPolicy(ctx context.Context, name string) (explanation, error) {
	pod, err := c.pod(ctx, name)
	if err != nil {
		return explanation{}, err
	}
	policies, err := c.policies(ctx, client.InNamespace(c.namespace))
	selection := v1alpha1.SelectPolicy(pod, policies)
	e := explanation{
		Pod: c.namespace + "/" + pod.Name, Workload: v1alpha1.WorkloadOf(pod), UsesMemlane: pod.Labels[v1alpha1.LabelInjected] != "",
		Reason: selection.Reason, Explanation: selection.Explanation, Overridden: []overriddenPolicy{}, Spec: spec{},
	}
	if selection.Policy != nil {
		e.Policy, e.Spec = selection.Policy.Name, convert[spec](selection.Policy.Spec)
	}
	for _, lost := range selection.Overridden {
		e.Overridden = append(e.Overridden, overriddenPolicy{lost.Policy.Name, lost.Explanation, lost.Conflict})
	}
	return e, err
}

func (e explanation) describe(r *report) {
	r.row("Pod", e.Pod)
	r.row("Workload", e.Workload)
	if e.Policy == "" {
		r.row("Policy", "the built-in defaults: "+e.Explanation)
	} else {
		r.row("Policy", e.Policy+": "+e.Explanation)
	}
	for _, lost := range e.Overridden {
		r.row("Not", lost.Policy+": "+lost.Explanation)
	}
	describeSettings(r, e.Spec)
	if !e.UsesMemlane {
		describeProblems(r, found(warned, "the pod does not use memlane, so no policy has any effect on it", "run `memlane check` on the pod to see why"))
	}
}
