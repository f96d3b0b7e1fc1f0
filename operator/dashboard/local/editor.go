package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

// Get implements dashboard.Editor.
func (n *Node) Get(ctx context.Context, name api.Ref) (dashboard.Document, error) {
	n.editing.Lock()
	defer n.editing.Unlock()
	return n.document(ctx, name)
}

func (n *Node) document(ctx context.Context, name api.Ref) (dashboard.Document, error) {
	policies, err := n.Policies(ctx, name.Namespace)
	if err != nil {
		return dashboard.Document{}, err
	}
	at := slices.IndexFunc(policies, func(policy dashboard.Policy) bool { return policy.Ref == name })
	if at < 0 {
		return dashboard.Document{}, dashboard.Problemf(api.NotFound, "%s/%s is not connected and has no policy; pick one from the list", name.Namespace, name.Name)
	}
	return dashboard.Document{Spec: dashboard.SpecOf(policies[at].Spec), CanEdit: true, Workloads: policies[at].Workloads, Revisions: n.file.entries[name].Revisions}, nil
}

// Update implements dashboard.Editor.
func (n *Node) Update(ctx context.Context, name api.Ref, dryRun bool, edit func(dashboard.Document) (api.PolicySpec, error)) (dashboard.Document, error) {
	n.editing.Lock()
	defer n.editing.Unlock()
	document, err := n.document(ctx, name)
	if err != nil {
		return document, err
	}
	spec, err := edit(document)
	if err != nil {
		return document, err
	}
	if spec, err = n.put(ctx, name, spec, dryRun); err != nil {
		return document, err
	}
	if !document.HasSpec(spec) {
		document.Revisions = document.RevisionsAfter(n.user)
	}
	if document.Spec = spec; dryRun {
		return document, nil
	}
	n.file.entries[name] = entry{Ref: name, Spec: spec, Revisions: document.Revisions}
	if err := n.file.save(); err != nil {
		return document, fmt.Errorf("the policy is in force, but will not outlast `memlane up`: %w", err)
	}
	return document, nil
}

// put returns the spec as the sidecar spells it.
func (n *Node) put(ctx context.Context, name api.Ref, spec api.PolicySpec, dryRun bool) (api.PolicySpec, error) {
	text, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	var answer admin.Response[admin.Policy]
	switch {
	case dryRun:
		answer, err = n.sidecar.CheckPolicy(ctx, text)
	case name == DefaultPolicy:
		answer, err = n.sidecar.ReplacePolicy(ctx, admin.PolicyOwner{}, text)
	default:
		answer, err = n.sidecar.ReplacePolicy(ctx, admin.PolicyOwner{Namespace: name.Namespace, Workload: name.Name}, text)
	}
	if err != nil {
		return nil, explain(err)
	}
	return dashboard.SpecOf(answer.Value), nil
}

var keyed = regexp.MustCompile(`^([A-Za-z][\w.\[\]]*): (.*)`)

func explain(err error) error {
	var refusal *admin.Refusal
	if !errors.As(err, &refusal) {
		return err
	}
	problem := dashboard.Problemf(api.Invalid, "%s", refusal.Reason)
	if parts := keyed.FindStringSubmatch(problem.Message); parts != nil {
		problem.Fields = []api.FieldProblem{{Field: parts[1], Message: parts[2]}}
	}
	return problem
}
