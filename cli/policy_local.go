package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"memlane.io/memlane/operator/api/admin"
)

const defaultPolicyName = "default"

// localPolicies are those of a sidecar on this machine.
type localPolicies struct{ sidecar *admin.Client }

func ownerOf(name string) (admin.PolicyOwner, error) {
	namespace, workload, _ := strings.Cut(name, "/")
	switch {
	case name == defaultPolicyName:
		return admin.PolicyOwner{}, nil
	case namespace == "" || workload == "":
		return admin.PolicyOwner{}, fmt.Errorf("a local sidecar has no policy %q; give default or NAMESPACE/WORKLOAD, or --cluster for an OffloadPolicy", name)
	}
	return admin.PolicyOwner{Namespace: namespace, Workload: workload}, nil
}

func (l localPolicies) all(ctx context.Context) (admin.Response[admin.PolicyList], error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return l.sidecar.Policies(ctx)
}

// inForce is the default policy for a workload that has none of its own.
func (l localPolicies) inForce(ctx context.Context, owner admin.PolicyOwner) (policy admin.Policy, own bool, err error) {
	policies, err := l.all(ctx)
	for _, entry := range policies.Value.Workloads {
		if entry.Namespace == owner.Namespace && entry.Workload == owner.Workload {
			return entry.Policy, true, nil
		}
	}
	return policies.Value.Default, owner == admin.PolicyOwner{}, err
}

func (l localPolicies) list(ctx context.Context, r *report, _ bool) (any, error) {
	policies, err := l.all(ctx)
	r.row("NAME", "SETTINGS")
	r.row(defaultPolicyName, departures(convert[spec](policies.Value.Default)))
	for _, entry := range policies.Value.Workloads {
		r.row(entry.Namespace+"/"+entry.Workload, departures(convert[spec](entry.Policy)))
	}
	return policies.JSON, err
}

func (l localPolicies) get(ctx context.Context, r *report, name string) (any, error) {
	owner, err := ownerOf(name)
	if err != nil {
		return nil, err
	}
	policy, own, err := l.inForce(ctx, owner)
	if !own {
		name += " has none of its own, so this is the default"
	}
	r.row("Policy", name)
	describeSettings(r, convert[spec](policy))
	return policy, err
}

func (l localPolicies) set(ctx context.Context, name string, edit policyEdit) (before, after shownPolicy, err error) {
	owner, err := ownerOf(name)
	if err != nil {
		return before, after, err
	}
	current, own, err := l.inForce(ctx, owner)
	if err != nil {
		return before, after, err
	}
	if before.spec = convert[spec](current); own {
		before.object = current
	}
	edited, err := edit.applyTo(before.spec)
	if err != nil {
		return before, after, err
	}
	document, err := json.Marshal(edited)
	if err != nil {
		return before, after, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stored, err := l.sidecar.ReplacePolicy(ctx, owner, document)
	if err != nil {
		return before, after, err
	}
	return before, shownPolicy{name: name + " in the local sidecar", spec: convert[spec](stored.JSON), object: stored.JSON}, nil
}
