package gateway

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
)

// xds sends snapshots to Envoy, and remembers which it rejected.
type xds struct {
	snapshots cache.SnapshotCache

	mu sync.Mutex
	// By type of resource: the last version sent, and why Envoy did not take it.
	sent, rejected map[string]string
}

// anyNode gives the same snapshot to whoever asks.
type anyNode struct{}

func (anyNode) ID(*core.Node) string { return "" }

func newXDS() *xds {
	return &xds{snapshots: cache.NewSnapshotCache(false, anyNode{}, nil), sent: map[string]string{}, rejected: map[string]string{}}
}

type aggregated struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	streams sotw.Server
}

func (x *xds) service(ctx context.Context) discovery.AggregatedDiscoveryServiceServer {
	return aggregated{streams: sotw.NewServer(ctx, x.snapshots, x)}
}

func (a aggregated) StreamAggregatedResources(stream discovery.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return a.streams.StreamHandler(stream, "")
}

// rejection is empty if Envoy took all that it was last sent.
func (x *xds) rejection() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	if reasons := slices.Sorted(maps.Values(x.rejected)); len(reasons) > 0 {
		return reasons[0]
	}
	return ""
}

func (x *xds) OnStreamRequest(_ int64, request *discovery.DiscoveryRequest) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	kind := request.GetTypeUrl()
	if problem := request.GetErrorDetail(); problem != nil {
		slog.Warn("Envoy rejected its configuration", "type", kind, "error", problem.GetMessage())
		x.rejected[kind] = problem.GetMessage()
		// The cache would otherwise send the same again at once, for ever.
		request.VersionInfo = x.sent[kind]
	} else if request.GetVersionInfo() == x.sent[kind] {
		delete(x.rejected, kind)
	}
	return nil
}

func (x *xds) OnStreamResponse(_ context.Context, _ int64, _ *discovery.DiscoveryRequest, response *discovery.DiscoveryResponse) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.sent[response.GetTypeUrl()] = response.GetVersionInfo()
}

func (*xds) OnStreamOpen(context.Context, int64, string) error { return nil }

func (*xds) OnStreamClosed(int64, *core.Node) {}
