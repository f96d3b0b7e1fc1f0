// Package api is the dashboard's HTTP API: its routes and the JSON that they take and give.
// openapi.json is generated from it, and the page's TypeScript types from that.
package api

//go:generate go run -trimpath ./openapi openapi.json

import "net/http"

// Root starts the path of every route.
const Root = "/api/v1"

// Route is one operation.
type Route struct {
	ID, Method, Path, Summary string
	// Query names entries of Parameters.
	Query []string
	// Request and Response are zero values of the bodies' types.
	Request, Response any
}

// Pattern is the route as an http.ServeMux takes it.
func (r Route) Pattern() string { return r.Method + " " + Root + r.Path }

// Parameter is a query parameter.
type Parameter struct {
	Type, Description string
	Values            []string
}

// Parameters are all optional. The first of a parameter's values is its default.
var Parameters = map[string]Parameter{
	"namespace": {Type: "string", Description: "Only this namespace. Left out, all that the viewer may see."},
	"q":         {Type: "string", Description: "Only names that contain this text, in any case."},
	"window":    {Type: "string", Description: "How far back series go.", Values: []string{"5m", "15m", "1h"}},
	"sort":      {Type: "string", Description: "Largest first; names ascend.", Values: []string{"calls", "bytes", "errors", "latency", "cpu", "name"}},
	"limit":     {Type: "integer", Description: "The most items to give: 1 to 1000, default 100."},
	"offset":    {Type: "integer", Description: "How many items to skip."},
	"dryRun":    {Type: "boolean", Description: "Validate, and answer with what would be stored, but store nothing."},
}

// The routes.
var (
	GetSession = Route{
		ID: "getSession", Method: http.MethodGet, Path: "/session", Response: Session{},
		Summary: "Who the viewer is, and what they may see",
	}
	GetOverview = Route{
		ID: "getOverview", Method: http.MethodGet, Path: "/overview", Response: Overview{},
		Query:   []string{"namespace", "q", "window", "limit"},
		Summary: "Totals, and the busiest edges of the map",
	}
	ListWorkloads = Route{
		ID: "listWorkloads", Method: http.MethodGet, Path: "/workloads", Response: WorkloadList{},
		Query:   []string{"namespace", "q", "sort", "limit", "offset"},
		Summary: "Workloads with their current rates",
	}
	GetWorkload = Route{
		ID: "getWorkload", Method: http.MethodGet, Path: "/workloads/{namespace}/{name}", Response: Workload{},
		Query:   []string{"window"},
		Summary: "One workload",
	}
	ListNodes = Route{
		ID: "listNodes", Method: http.MethodGet, Path: "/nodes", Response: NodeList{},
		Query:   []string{"q", "limit", "offset"},
		Summary: "Nodes, those with a problem first",
	}
	GetNode = Route{
		ID: "getNode", Method: http.MethodGet, Path: "/nodes/{name}", Response: Node{},
		Query:   []string{"window"},
		Summary: "One node",
	}
	ListPolicies = Route{
		ID: "listPolicies", Method: http.MethodGet, Path: "/policies", Response: PolicyList{},
		Query:   []string{"namespace", "q", "limit", "offset"},
		Summary: "Policies by name",
	}
	GetPolicy = Route{
		ID: "getPolicy", Method: http.MethodGet, Path: "/policies/{namespace}/{name}", Response: Policy{},
		Summary: "One policy, with its earlier specs",
	}
	SavePolicy = Route{
		ID: "savePolicy", Method: http.MethodPut, Path: "/policies/{namespace}/{name}", Request: PolicyUpdate{}, Response: Policy{},
		Query:   []string{"dryRun"},
		Summary: "Replace a policy's spec, as the viewer. To revert, save one of its revisions",
	}
	ListRecommendations = Route{
		ID: "listRecommendations", Method: http.MethodGet, Path: "/recommendations", Response: RecommendationList{},
		Query:   []string{"namespace", "q", "limit", "offset"},
		Summary: "What the tuner advises, largest gain first",
	}
	ApplyRecommendation = Route{
		ID: "applyRecommendation", Method: http.MethodPost, Path: "/policies/{namespace}/{name}/apply", Request: Application{}, Response: Policy{},
		Query:   []string{"dryRun"},
		Summary: "Write a recommendation into the policy's spec, as the viewer",
	}
	ListBenchmarks = Route{
		ID: "listBenchmarks", Method: http.MethodGet, Path: "/benchmarks", Response: BenchmarkList{},
		Query:   []string{"namespace", "q", "limit", "offset"},
		Summary: "Stored runs of the application benchmarks, newest first",
	}
	GetBenchmark = Route{
		ID: "getBenchmark", Method: http.MethodGet, Path: "/benchmarks/{namespace}/{name}", Response: Benchmark{},
		Summary: "One run, with each cell's figures",
	}
)

// Routes are all of them.
var Routes = []Route{
	GetSession, GetOverview, ListWorkloads, GetWorkload, ListNodes, GetNode,
	ListPolicies, GetPolicy, SavePolicy, ListRecommendations, ApplyRecommendation, ListBenchmarks, GetBenchmark,
}

// Session is who the viewer is.
type Session struct {
	Mode    string `json:"mode" jsonschema:"enum=cluster,enum=local"`
	User    string `json:"user"`
	Version string `json:"version"`
	// The namespaces that have a workload or a policy, and that the viewer may see.
	Namespaces []string `json:"namespaces"`
	// Whether the viewer may see every namespace.
	AllNamespaces bool `json:"allNamespaces"`
	// Whether the viewer may use the routes under /nodes.
	CanViewNodes bool `json:"canViewNodes"`
}

// Problem is the body of every answer that is not a success.
type Problem struct {
	// With the status 400, 401, 403, 404, 409, 422 and 503, in this order.
	Reason Reason `json:"reason" jsonschema:"enum=BadRequest,enum=Unauthorized,enum=Forbidden,enum=NotFound,enum=Conflict,enum=Invalid,enum=Unavailable"`
	// The cause and the remedy.
	Message string `json:"message"`
	// What is wrong with each key of an invalid spec.
	Fields []FieldProblem `json:"fields,omitempty"`
}

// FieldProblem is what is wrong with one key.
type FieldProblem struct {
	// Its path within the spec, such as polling.spinBudget or allow[0].namespace.
	Field   string `json:"field"`
	Message string `json:"message"`
}

// Reason is a kind of problem.
type Reason string

// The reasons.
const (
	BadRequest   Reason = "BadRequest"
	Unauthorized Reason = "Unauthorized"
	Forbidden    Reason = "Forbidden"
	NotFound     Reason = "NotFound"
	Conflict     Reason = "Conflict"
	Invalid      Reason = "Invalid"
	Unavailable  Reason = "Unavailable"
)

func (p *Problem) Error() string { return p.Message }

// Status is the HTTP status that goes with the problem.
func (p *Problem) Status() int {
	switch p.Reason {
	case BadRequest:
		return http.StatusBadRequest
	case Unauthorized:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case Conflict:
		return http.StatusConflict
	case Invalid:
		return http.StatusUnprocessableEntity
	default:
		return http.StatusServiceUnavailable
	}
}
