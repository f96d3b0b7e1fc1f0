package agent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	// settle bounds how often the nodes are read again, when many change at once.
	settle = 50 * time.Millisecond
	// An agent that has not seen its own heartbeat for this long cannot be seeing the others' either.
	deafAfter = heartbeatEvery * 3 / 2
)

// places tells any number of tasks that some node's replicas or gateway may have changed.
type places struct {
	mu   sync.Mutex
	next chan struct{}
	// Nodes are judged as at heard, until deafUntil.
	heard, deafUntil time.Time
}

// changed closes at the next change.
func (p *places) changed() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == nil {
		p.next = make(chan struct{})
	}
	return p.next
}

// asOf is the time by which to judge heartbeats. It stands still while the API server is away, and until
// the others have had time to report again, so that an outage stops no call between nodes.
func (p *places) asOf(nodes []*v1alpha1.OffloadNode, self string, now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own := slices.IndexFunc(nodes, func(node *v1alpha1.OffloadNode) bool { return node.Name == self }); own >= 0 {
		if heard := nodes[own].Status.HeartbeatTime.Time; !heard.IsZero() && now.Sub(heard) > deafAfter {
			p.heard, p.deafUntil = heard, now.Add(deafAfter)
		}
	}
	if now.Before(p.deafUntil) {
		return p.heard
	}
	return now
}

// otherNodes gives the arguments of remoteServices and peersOf.
func (a *Agent) otherNodes() (nodes []*v1alpha1.OffloadNode, self string, asOf time.Time) {
	nodes = itemsOf[v1alpha1.OffloadNode](a.nodes)
	return nodes, a.config.Node, a.places.asOf(nodes, a.config.Node, time.Now())
}

// follow passes nudges on until ctx ends.
func (p *places) follow(ctx context.Context, nudges <-chan struct{}) {
	for ; ctx.Err() == nil; pause(ctx, settle) {
		select {
		case <-nudges:
		case <-ctx.Done():
		}
		p.mu.Lock()
		if p.next != nil {
			close(p.next)
			p.next = nil
		}
		p.mu.Unlock()
	}
}

func isOtherLiveNode(node *v1alpha1.OffloadNode, self string, now time.Time) bool {
	return node.Name != self && !node.IsStale(now)
}

// remoteServices lists the services that have a replica on a live node other than self.
func remoteServices(nodes []*v1alpha1.OffloadNode, self string, now time.Time) []admin.RemoteService {
	places := map[v1alpha1.Service][]string{}
	for _, node := range nodes {
		if !isOtherLiveNode(node, self, now) {
			continue
		}
		for _, service := range node.Status.Services {
			if name := (v1alpha1.Service{Namespace: service.Namespace, Name: service.Name}); service.Replicas > 0 {
				places[name] = append(places[name], node.Name)
			}
		}
	}
	var services []admin.RemoteService
	for service, names := range places {
		slices.Sort(names)
		services = append(services, admin.RemoteService{Namespace: service.Namespace, Name: service.Name, Nodes: names})
	}
	slices.SortFunc(services, func(a, b admin.RemoteService) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return services
}
