package dashboard

import (
	"cmp"
	"maps"
	"slices"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

const mostServers = 16

type edgeKey struct {
	from, service api.Ref
	path          string
}

type edge struct {
	edgeKey
	calls   float32
	flows   []*telemetry.Traffic
	servers []api.Ref
	// byServer is whether the server counted it, whose engines are those of the replies.
	byServer bool
}

// edges gathers flows into edges, without the names of workloads that the viewer may not see.
type edges struct {
	view    *telemetry.View
	visible namespaces
	byKey   map[edgeKey]*edge
}

// newEdges is for the flows of some workloads.
func (r *request) newEdges(workloads ...*telemetry.Workload) (*edges, error) {
	peers := map[string]bool{}
	for _, workload := range workloads {
		for _, flow := range workload.Flows {
			peers[flow.Flow().Peer.Namespace] = true
		}
	}
	delete(peers, "")
	visible, err := r.where(SeePolicies, slices.Collect(maps.Keys(peers))...)
	return &edges{r.view, visible, map[edgeKey]*edge{}}, err
}

func (e *edges) add(workload telemetry.Name, traffic telemetry.FlowTraffic) {
	flow := traffic.Flow()
	if !slices.Contains([]string{"shared", "isolated", "remote", "gateway"}, flow.Path) {
		return // It never reached a replica, or was beyond a limit.
	}
	from, server := api.Ref(workload), api.Ref(flow.Peer)
	if !e.visible.has(flow.Peer.Namespace) {
		server = api.Ref{}
	}
	if flow.Served {
		from, server = server, from
	}
	key := edgeKey{from, api.Ref(flow.Service), flow.Path}
	if e.byKey[key] == nil {
		e.byKey[key] = &edge{edgeKey: key, byServer: flow.Served}
	}
	found := e.byKey[key]
	found.calls, found.flows = found.calls+traffic.Traffic.Calls(), append(found.flows, traffic.Traffic)
	if flow.Served || flow.Path != "remote" {
		found.addServer(server)
	}
}

func (e *edge) addServer(server api.Ref) {
	if server.Name != "" && len(e.servers) < mostServers && !slices.Contains(e.servers, server) {
		e.servers = append(e.servers, server)
	}
}

// findRemoteServers asks the servers, since a caller does not learn who answered on another node.
func (e *edges) findRemoteServers() {
	wanting := map[edgeKey]*edge{}
	for key, edge := range e.byKey {
		if key.path == "remote" && e.visible.has(key.service.Namespace) {
			wanting[key] = edge
		}
	}
	if len(wanting) == 0 {
		return
	}
	for name, workload := range e.view.Workloads {
		for _, traffic := range workload.Flows {
			if flow := traffic.Flow(); flow.Served && flow.Service.Namespace == name.Namespace {
				if edge := wanting[edgeKey{api.Ref(flow.Peer), api.Ref(flow.Service), flow.Path}]; edge != nil {
					edge.addServer(api.Ref(name))
				}
			}
		}
	}
}

// busiest gives up to the query's limit of the edges that match it, and how many do. It empties e.
func (e *edges) busiest(q query) ([]api.Edge, int) {
	e.findRemoteServers()
	all := slices.DeleteFunc(slices.Collect(maps.Values(e.byKey)), func(e *edge) bool {
		return !q.matches(e.from, e.service) && !q.matches(e.servers...)
	})
	clear(e.byKey)
	slices.SortFunc(all, func(a, b *edge) int {
		if order := cmp.Compare(b.calls, a.calls); order != 0 {
			return order
		}
		if order := compareRefs(a.from, b.from); order != 0 {
			return order
		}
		return cmp.Or(compareRefs(a.service, b.service), cmp.Compare(a.path, b.path))
	})
	view := e.view
	return each(first(q.limit, all), func(e *edge) api.Edge {
		var sum telemetry.Traffic
		for _, traffic := range e.flows {
			sum.Add(traffic)
		}
		slices.SortFunc(e.servers, compareRefs)
		shown := api.Edge{From: e.from, Service: e.service, Servers: first(mostServers, e.servers), Path: e.path, Rates: ratesOfCalls(&sum)}
		if shown.Engine = sum.MainEngine(); e.byServer {
			shown.Engine = engineOfCaller(view.Workloads[telemetry.Name(e.from)], e.edgeKey)
		}
		return shown
	}), len(all)
}

// engineOfCaller is empty for a caller that is hidden or does not report.
func engineOfCaller(caller *telemetry.Workload, key edgeKey) string {
	if caller == nil {
		return ""
	}
	var sum telemetry.Traffic
	for _, traffic := range caller.Flows {
		if flow := traffic.Flow(); !flow.Served && api.Ref(flow.Service) == key.service && flow.Path == key.path {
			sum.Add(traffic.Traffic)
		}
	}
	return sum.MainEngine()
}
