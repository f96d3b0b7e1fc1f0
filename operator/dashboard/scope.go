package dashboard

import (
	"cmp"
	"maps"
	"slices"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

// namespaces is a set of them. With the empty one it has all.
type namespaces map[string]bool

func (n namespaces) has(namespace string) bool { return n[""] || n[namespace] }

// scope is the part of the cluster that a request asked for and that its viewer may see.
type scope struct {
	namespaces
	policies  []Policy
	workloads []*telemetry.Workload
}

// governor is the policy of most of a workload's pods.
type governor struct {
	policy *Policy
	Governed
}

// where is the namespaces among some in which the viewer has a right.
func (r *request) where(right Right, among ...string) (namespaces, error) {
	if everywhere, err := r.viewer.Where(r.ctx, right, ""); err != nil || everywhere[""] {
		return everywhere, err
	}
	return r.viewer.Where(r.ctx, right, slices.Compact(slices.Sorted(slices.Values(among)))...)
}

// scopeOf covers one namespace, which the viewer must be allowed, or else all that they are allowed.
func (r *request) scopeOf(namespace string) (*scope, error) {
	policies, err := r.Catalog.Policies(r.ctx, namespace)
	if err != nil {
		return nil, err
	}
	s := &scope{}
	if namespace == "" {
		s.namespaces, err = r.where(SeePolicies, namespacesOf(policies, slices.Collect(maps.Values(r.view.Workloads)))...)
	} else if s.namespaces, err = r.where(SeePolicies, namespace); err == nil && !s.has(namespace) {
		err = Problemf(api.Forbidden, "%s may not list offloadpolicies in the namespace %s; ask for the role memlane-viewer there", r.viewer.Name(), namespace)
	} else {
		s.namespaces = namespaces{namespace: true}
	}
	if err != nil {
		return nil, err
	}

	s.policies = slices.DeleteFunc(policies, func(policy Policy) bool { return !s.has(policy.Namespace) })
	for name, workload := range r.view.Workloads {
		if s.has(name.Namespace) {
			s.workloads = append(s.workloads, workload)
		}
	}
	return s, nil
}

// governors finds the policies of some workloads.
func (s *scope) governors(workloads ...api.Ref) map[api.Ref]governor {
	found := make(map[api.Ref]governor, len(workloads))
	for _, name := range workloads {
		found[name] = governor{}
	}
	for i := range s.policies {
		policy := &s.policies[i]
		for _, governed := range policy.Workloads {
			name := api.Ref{Namespace: policy.Namespace, Name: governed.Name}
			rival, wanted := found[name]
			if wanted && (rival.policy == nil || cmp.Or(governed.Pods-rival.Pods, cmp.Compare(rival.policy.Name, policy.Name)) > 0) {
				found[name] = governor{policy, governed}
			}
		}
	}
	maps.DeleteFunc(found, func(_ api.Ref, g governor) bool { return g.policy == nil })
	return found
}

func namespacesOf(policies []Policy, workloads []*telemetry.Workload) []string {
	set := map[string]bool{}
	for i := range policies {
		set[policies[i].Namespace] = true
	}
	for _, workload := range workloads {
		set[workload.Name.Namespace] = true
	}
	delete(set, api.AnyNamespace)
	return append([]string{}, slices.Sorted(maps.Keys(set))...)
}

func (r *request) maySeeNodes() (bool, error) {
	allowed, err := r.viewer.Where(r.ctx, SeeNodes, "")
	return allowed[""], err
}

func (r *request) session() (api.Session, error) {
	s, err := r.scopeOf("")
	if err != nil {
		return api.Session{}, err
	}
	nodes, err := r.maySeeNodes()
	return api.Session{
		Mode: r.Mode, User: r.viewer.Name(), Version: v1alpha1.Release,
		Namespaces: namespacesOf(s.policies, s.workloads), AllNamespaces: s.has(""), CanViewNodes: nodes,
	}, err
}
