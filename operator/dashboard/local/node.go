// Package local joins the dashboard to one sidecar outside any cluster.
package local

import (
	"context"
	"maps"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/agent"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

// DefaultPolicy is the name of the policy that a workload has until it gets its own.
var DefaultPolicy = api.Ref{Namespace: api.AnyNamespace, Name: "default"}

// Node is a sidecar as a cluster of one node, whose only viewer may do everything. It is the dashboard's
// catalog, viewer and editor. Each workload has a policy of its name, which begins as the default one.
type Node struct {
	Store *telemetry.Store
	// Tuning is nil for a workload that the tuner knows nothing of.
	Tuning func(namespace, workload string) *v1alpha1.Tuning

	sidecar    *admin.Client
	name, user string
	// editing makes the check for a conflict, the change and the write of the file one step.
	editing sync.Mutex
	file    *PolicyFile
}

// NewNode returns a node that has heard nothing of its sidecar yet.
func NewNode(sidecar *admin.Client, file *PolicyFile) *Node {
	n := &Node{
		Store: telemetry.NewStore(telemetry.DefaultLimits), Tuning: func(string, string) *v1alpha1.Tuning { return nil },
		sidecar: sidecar, file: file, name: "localhost", user: strconv.Itoa(os.Geteuid()),
	}
	if host, err := os.Hostname(); err == nil {
		n.name = host
	}
	if account, err := user.Current(); err == nil {
		n.user = account.Username
	}
	return n
}

// Handler serves the API to anyone, so it belongs behind a guard.
func (n *Node) Handler() http.Handler {
	server := dashboard.Server{Mode: "local", Store: n.Store, Catalog: n, Authenticate: func(*http.Request) (dashboard.Viewer, error) { return n, nil }}
	return server.Handler()
}

// Take adds one of the sidecar's exports to the store.
func (n *Node) Take(body []byte) error {
	export, err := telemetry.Decode(body)
	if err == nil {
		n.Store.Add(n.name, export, time.Now())
	}
	return err
}

// Run follows the sidecar's telemetry and policies until ctx ends. complain may be called from any goroutine.
func (n *Node) Run(ctx context.Context, complain func(error)) {
	var tasks sync.WaitGroup
	tasks.Go(func() { _ = n.Store.Start(ctx) }) // It never fails.
	tasks.Go(func() { n.keepPolicies(ctx, complain) })
	telemetry.Follow(ctx, n.sidecar, n.Store.Interval, func(export []byte, err error) {
		if err == nil {
			err = n.Take(export)
		}
		if err != nil {
			complain(err)
		}
	})
	tasks.Wait()
}

// Name implements dashboard.Viewer.
func (n *Node) Name() string { return n.user }

// Where implements dashboard.Viewer.
func (n *Node) Where(context.Context, dashboard.Right, ...string) (map[string]bool, error) {
	return map[string]bool{"": true}, nil
}

// Editor implements dashboard.Viewer.
func (n *Node) Editor() (dashboard.Editor, error) { return n, nil }

// Nodes implements dashboard.Catalog.
func (n *Node) Nodes(ctx context.Context) ([]v1alpha1.OffloadNode, error) {
	status, err := n.sidecar.Status(ctx)
	if err != nil {
		return nil, err
	}
	return []v1alpha1.OffloadNode{{ObjectMeta: metav1.ObjectMeta{Name: n.name}, Status: agent.StatusOf(&status.Value)}}, nil
}

// Policies implements dashboard.Catalog.
func (n *Node) Policies(ctx context.Context, namespace string) ([]dashboard.Policy, error) {
	specs, err := n.specs(ctx)
	if err != nil {
		return nil, err
	}
	status, err := n.sidecar.Status(ctx)
	if err != nil {
		return nil, err
	}
	processes := map[api.Ref]int{}
	for _, pod := range status.Value.Pods {
		processes[api.Ref{Namespace: pod.Namespace, Name: pod.Workload}] += len(pod.Pids)
	}
	for name := range maps.Keys(processes) {
		if specs[name] == nil {
			specs[name] = specs[DefaultPolicy]
		}
	}
	var policies []dashboard.Policy
	for name, spec := range specs {
		policy := dashboard.Policy{Ref: name, Spec: spec}
		if autotune, has := spec["autotune"].(map[string]any); has {
			mode, _ := autotune["mode"].(string)
			policy.Autotune.Mode = v1alpha1.AutotuneMode(mode)
			policy.Autotune.Objective, _ = autotune["objective"].(string)
		}
		if processes[name] > 0 {
			policy.Workloads = []dashboard.Governed{{Name: name.Name, Pods: processes[name], Tuning: n.Tuning(name.Namespace, name.Name)}}
		}
		policies = append(policies, policy)
	}
	return slices.DeleteFunc(policies, func(p dashboard.Policy) bool { return namespace != "" && p.Namespace != namespace }), nil
}

// specs are the default policy and each workload's own.
func (n *Node) specs(ctx context.Context) (map[api.Ref]api.PolicySpec, error) {
	list, err := n.sidecar.Policies(ctx)
	specs := map[api.Ref]api.PolicySpec{DefaultPolicy: dashboard.SpecOf(list.Value.Default)}
	for _, own := range list.Value.Workloads {
		specs[api.Ref{Namespace: own.Namespace, Name: own.Workload}] = dashboard.SpecOf(own.Policy)
	}
	return specs, err
}
