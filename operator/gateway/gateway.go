// Package gateway runs a node's Envoy from the agent: it sends Envoy its configuration and
// certificates, checks clients' tokens for it, and says whether it is well. No body passes through here.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"

	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
)

// The sockets in Config.EnvoyDir, as the chart's files/envoy.yaml names them.
const (
	agentSocket = "agent.sock"
	adminSocket = "admin.sock"
)

// Config is what stays the same while a gateway runs.
type Config struct {
	// EnvoyDir is shared by the agent and Envoy alone: whoever reaches it can read the node's key.
	// The sidecar listens in BridgeDir, and Envoy for the sidecar in EgressDir.
	EnvoyDir, BridgeDir, EgressDir string
	// Where Envoy listens: for clients, for other nodes, and for probes and metrics.
	HTTP, HTTPS, Peers, Status netip.AddrPort
	// A client's token must be for one of these.
	Audiences []string
}

// State is what changes.
type State struct {
	// Node is shown to other nodes, which must show a certificate from one of Authorities.
	Node        KeyPair
	Authorities []byte
	// Clients is shown on the HTTPS port.
	Clients KeyPair
	Peers   []Peer
}

// KeyPair is a certificate chain and its key, in PEM.
type KeyPair struct{ Certificate, Key []byte }

// Peer is another node's gateway.
type Peer struct {
	Node    string
	Address netip.AddrPort
}

// Gateway serves one Envoy.
type Gateway struct {
	config Config
	tokens *tokens
	xds    *xds
	state  State
}

// New returns a gateway that sends Envoy nothing before the first Set, so an Envoy that outlived the
// last agent goes on as it was.
func New(config Config, review Reviewer) *Gateway {
	return &Gateway{config: config, tokens: newTokens(config.Audiences, review), xds: newXDS()}
}

// Set sends Envoy whatever has changed. Only one goroutine may call it.
func (g *Gateway) Set(ctx context.Context, state State) error {
	if reflect.DeepEqual(state, g.state) {
		return nil
	}
	snapshot, err := g.config.snapshot(state)
	if err != nil {
		return fmt.Errorf("cannot build Envoy's configuration: %w", err)
	}
	if err := g.xds.snapshots.SetSnapshot(ctx, "", snapshot); err != nil {
		return err
	}
	g.state = state
	return nil
}

// Serve answers Envoy until ctx ends.
func (g *Gateway) Serve(ctx context.Context) error {
	path := filepath.Join(g.config.EnvoyDir, agentSocket)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return fmt.Errorf("cannot listen for Envoy: %w; mount a directory that only the agent and Envoy share", err)
	}
	defer listener.Close()
	// Envoy has another uid.
	if err := os.Chmod(path, 0o666); err != nil {
		return err
	}
	g.resume(ctx)
	server := grpc.NewServer()
	discovery.RegisterAggregatedDiscoveryServiceServer(server, g.xds.service(ctx))
	auth.RegisterAuthorizationServer(server, authorizer{tokens: g.tokens})
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
