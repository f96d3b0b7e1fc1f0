package gateway

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"text/template"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tls "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	// The other types that resources.yaml names.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

const nodeClusterPrefix = "node/"

//go:embed resources.yaml
var resourcesText string

var resourcesTemplate = template.Must(template.New("resources.yaml").Funcs(template.FuncMap{
	"json": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	},
	"failure": func(status int, code, text string) *refusal { return &refusal{status, code, text} },
}).Parse(resourcesText))

// address is Envoy's Address, in its JSON form.
type address map[string]any

func tcp(at netip.AddrPort) address {
	return address{"socket_address": address{"address": at.Addr().String(), "port_value": at.Port()}}
}

func pipe(directory, name string) address {
	return address{"pipe": address{"path": filepath.Join(directory, name)}}
}

// layout is what resources.yaml leaves open.
type layout struct {
	HTTP, HTTPS, Peers, Status, Egress address
	BridgeHTTP, BridgePeer, Admin      address
	Nodes                              []nodeLayout
}

type nodeLayout struct {
	Name, Cluster string
	Address       address
}

func (c Config) layout(peers []Peer) layout {
	l := layout{
		HTTP: tcp(c.HTTP), HTTPS: tcp(c.HTTPS), Peers: tcp(c.Peers), Status: tcp(c.Status),
		// The sidecar has another uid. No third container mounts the directory.
		Egress:     address{"pipe": address{"path": filepath.Join(c.EgressDir, "egress.sock"), "mode": 0o666}},
		BridgeHTTP: pipe(c.BridgeDir, "http.sock"), BridgePeer: pipe(c.BridgeDir, "peer.sock"), Admin: pipe(c.EnvoyDir, adminSocket),
	}
	for _, peer := range peers {
		l.Nodes = append(l.Nodes, nodeLayout{peer.Node, nodeClusterPrefix + peer.Node, tcp(peer.Address)})
	}
	return l
}

// snapshot is all of Envoy's resources. Keys go only into secrets, which Envoy replaces without
// closing a connection, and leaves out of its dumps.
func (c Config) snapshot(state State) (*cache.Snapshot, error) {
	var text bytes.Buffer
	if err := resourcesTemplate.Execute(&text, c.layout(state.Peers)); err != nil {
		return nil, err
	}
	var document struct{ Listeners, Routes, Clusters []json.RawMessage }
	if err := yaml.Unmarshal(text.Bytes(), &document); err != nil {
		return nil, err
	}
	snapshot := &cache.Snapshot{}
	var problems error
	decode := func(kind types.ResponseType, empty proto.Message, items []json.RawMessage) {
		var resources []types.Resource
		for _, item := range items {
			resource := proto.Clone(empty)
			if err := protojson.Unmarshal(item, resource); err != nil {
				problems = errors.Join(problems, fmt.Errorf("%T: %w", empty, err))
			}
			resources = append(resources, resource)
		}
		snapshot.Resources[kind] = versioned(resources)
	}
	decode(types.Listener, &listener.Listener{}, document.Listeners)
	decode(types.Route, &route.RouteConfiguration{}, document.Routes)
	decode(types.Cluster, &cluster.Cluster{}, document.Clusters)
	snapshot.Resources[types.Secret] = versioned([]types.Resource{
		certificate("node", state.Node), certificate("clients", state.Clients),
		&tls.Secret{Name: "authorities", Type: &tls.Secret_ValidationContext{
			ValidationContext: &tls.CertificateValidationContext{TrustedCa: inline(state.Authorities)},
		}},
	})
	return snapshot, problems
}

// versioned names resources by their contents, so that an agent which restarts sends nothing again.
func versioned(resources []types.Resource) cache.Resources {
	digest := sha256.New()
	for _, resource := range resources {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(resource) // Sending it reports any error.
		digest.Write(encoded)
	}
	return cache.NewResources(hex.EncodeToString(digest.Sum(nil)[:8]), resources)
}

func certificate(name string, pair KeyPair) *tls.Secret {
	return &tls.Secret{Name: name, Type: &tls.Secret_TlsCertificate{
		TlsCertificate: &tls.TlsCertificate{CertificateChain: inline(pair.Certificate), PrivateKey: inline(pair.Key)},
	}}
}

func inline(content []byte) *core.DataSource {
	return &core.DataSource{Specifier: &core.DataSource_InlineBytes{InlineBytes: content}}
}
