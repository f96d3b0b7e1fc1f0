package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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
	const filter = `^(listener_manager\.workers_started|cluster\.` + nodeClusterPrefix + `.*\` + members + `)$`
	stats, err := g.admin(ctx, http.MethodGet, "/stats?type=Gauges&filter="+url.QueryEscape(filter))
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
