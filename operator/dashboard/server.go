// Package dashboard serves the dashboard's API, from a telemetry store and a catalog of policies and
// nodes. The packages kube and local supply what differs between a cluster and `memlane up`.
package dashboard

import (
	"context"
	"net/http"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

// Catalog is what exists, whoever asks. The lists are the caller's, but what their items point to is shared.
type Catalog interface {
	// Policies are those of one namespace, or of all if it is empty.
	Policies(ctx context.Context, namespace string) ([]Policy, error)
	Nodes(ctx context.Context) ([]v1alpha1.OffloadNode, error)
}

// Policy is a policy with what it governs.
type Policy struct {
	api.Ref
	// Spec is anything that encodes as an OffloadPolicy's spec.
	Spec      any
	Autotune  v1alpha1.Autotune
	Problem   string
	Workloads []Governed
}

// Governed is a workload of a policy's namespace that has pods under that policy.
type Governed struct {
	Name   string
	Pods   int
	Tuning *v1alpha1.Tuning
}

// Right is something that a viewer may do.
type Right int

// The rights. Seeing a namespace's policies includes seeing its telemetry.
const (
	SeePolicies Right = iota
	EditPolicies
	SeeNodes
	SeeBenchmarks
)

// Viewer is whoever made a request.
type Viewer interface {
	Name() string
	// Where keeps the namespaces in which the viewer has a right. The empty one stands for the whole cluster.
	Where(ctx context.Context, right Right, namespaces ...string) (map[string]bool, error)
	// Editor acts as the viewer.
	Editor() (Editor, error)
}

// Server answers the API's routes.
type Server struct {
	// Mode is cluster or local.
	Mode    string
	Store   *telemetry.Store
	Catalog Catalog
	// Benchmarks is nil where no runs are stored.
	Benchmarks Benchmarks
	// Authenticate fails with an *api.Problem for a request that proves nothing.
	Authenticate func(*http.Request) (Viewer, error)
}

// Handler serves everything under api.Root.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	read(s, mux, api.GetSession, (*request).session)
	read(s, mux, api.GetOverview, (*request).overview)
	read(s, mux, api.ListWorkloads, (*request).workloads)
	read(s, mux, api.GetWorkload, (*request).workload)
	read(s, mux, api.ListNodes, (*request).nodes)
	read(s, mux, api.GetNode, (*request).node)
	read(s, mux, api.ListPolicies, (*request).policies)
	read(s, mux, api.ListRecommendations, (*request).recommendations)
	read(s, mux, api.ListBenchmarks, (*request).benchmarks)
	read(s, mux, api.GetBenchmark, (*request).benchmark)
	HandleEdits(mux, func(r *http.Request) (Editor, error) {
		viewer, err := s.Authenticate(r)
		if err != nil {
			return nil, err
		}
		return viewer.Editor()
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		Fail(w, Problemf(api.NotFound, "there is no route %s %s; use a page and a CLI of the server's release", r.Method, r.URL.Path))
	})
	return mux
}

// request is one that has been authenticated, with the view that all of its answer comes from.
type request struct {
	*Server
	query
	ctx    context.Context
	viewer Viewer
	view   *telemetry.View
	// subject is what the path names.
	subject api.Ref
}

func read[T any](s *Server, mux *http.ServeMux, route api.Route, answer func(*request) (T, error)) {
	handle(mux, route, func(r *http.Request) (none T, _ error) {
		viewer, err := s.Authenticate(r)
		if err != nil {
			return none, err
		}
		q, err := readQuery(r, route)
		if err != nil {
			return none, err
		}
		return answer(&request{s, q, r.Context(), viewer, s.Store.View(), subjectOf(r)})
	})
}

// WithPage serves the page's files, which hold nothing of the cluster, beside an API.
func WithPage(routes, page http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/api/", routes)
	mux.Handle("/", page)
	return mux
}
