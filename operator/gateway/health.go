package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
)

var (
	errNoEnvoy  = errors.New("the gateway's Envoy is not running; see the envoy container of the node's pod")
	errStarting = errors.New("the gateway's Envoy is not listening yet; see its log if this lasts")
)

// Health is how a gateway is.
type Health struct {
	// Trouble is why it serves nobody, or not as it was told to.
	Trouble error
	// Unreachable lists the nodes whose gateways fail this one's checks.
	Unreachable []string
}

// Health asks Envoy.
func (g *Gateway) Health(ctx context.Context) Health {
	if reason := g.xds.rejection(); reason != "" {
		return Health{Trouble: fmt.Errorf("the gateway's Envoy rejected its configuration (%.500s); run the Envoy release that the chart names", reason)}
	}
	const members = ".membership_healthy"
	stats, err := g.stats(ctx, `^(listener_manager\.workers_started|cluster\.`+nodeClusterPrefix+`.*\`+members+`)$`)
	if err != nil {
		return Health{Trouble: errNoEnvoy}
	}
	health := Health{Trouble: errStarting}
	for line := range strings.Lines(stats) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		node, isNode := strings.CutPrefix(name, "cluster."+nodeClusterPrefix)
		if isNode && value == "0" {
			health.Unreachable = append(health.Unreachable, strings.TrimSuffix(node, members))
		} else if !isNode && value == "1" {
			health.Trouble = nil
		}
	}
	return health
}

func (g *Gateway) stats(ctx context.Context, filter string) (string, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(g.config.EnvoyDir, adminSocket))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://envoy/stats?type=Gauges&filter="+url.QueryEscape(filter), nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 4<<20))
	return string(text), err
}
