package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/gateway"
	"memlane.io/memlane/operator/keyring"
)

// Envoy's ports, as the chart's pod and Service name them.
const (
	httpPort = 9480 + iota
	httpsPort
	peerPort
	statusPort
)

const unreachableNamed = 8

var errNoCertificate = errors.New("the gateway has no certificate yet; check that the operator runs, and that the agent reaches the API server")

// GatewayConfig is the gateway's part of the command line.
type GatewayConfig struct {
	podIP, namespace, secret, clientsSecret string
	audiences                               []string
	drain                                   time.Duration
	plaintext                               bool
}

// AddFlags declares it.
func (c *GatewayConfig) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.podIP, "gateway-ip", "", "this pod's address, at which other nodes reach its Envoy; without one there is no gateway")
	flags.StringVar(&c.namespace, "gateway-namespace", "memlane-system", "the namespace of the gateway's Secrets")
	flags.StringVar(&c.secret, "gateway-secret", "memlane-gateway", "the Secret in which the operator keeps the gateway's certificates")
	flags.StringVar(&c.clientsSecret, "gateway-tls-secret", "", "a TLS Secret to show to clients, in place of the operator's certificate")
	flags.StringSliceVar(&c.audiences, "gateway-audiences", []string{"memlane"}, "a client's token must be for one of these")
	flags.BoolVar(&c.plaintext, "gateway-plaintext", true, "take clients without TLS from the network, and not only from loopback")
	flags.DurationVar(&c.drain, "gateway-drain", 0, "how long to go on checking tokens after SIGTERM, while clients move to other nodes")
}

// nodeGateway feeds the gateway from the cluster.
type nodeGateway struct {
	*gateway.Gateway
	config  GatewayConfig
	address netip.AddrPort
	// Why Envoy was not told all that it should be.
	trouble atomic.Pointer[error]
}

// UseGateway makes Run serve the node's Envoy too, if the flags ask for it.
func (a *Agent) UseGateway(config GatewayConfig) error {
	if config.podIP == "" {
		return nil
	}
	ip, err := netip.ParseAddr(config.podIP)
	if err != nil {
		return fmt.Errorf("--gateway-ip: %w; give the pod's status.podIP", err)
	}
	if len(config.audiences) == 0 {
		return errors.New("--gateway-audiences is empty; name one, such as memlane")
	}
	everywhere := netip.IPv4Unspecified()
	if ip.Is6() {
		everywhere = netip.IPv6Unspecified()
	}
	// A port-forward arrives on loopback, through the API server's own TLS.
	plain := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if config.plaintext {
		plain = everywhere
	}
	a.gateway = &nodeGateway{config: config, address: netip.AddrPortFrom(ip, peerPort), Gateway: gateway.New(gateway.Config{
		EnvoyDir: "/run/memlane-envoy", BridgeDir: "/run/memlane-bridge", EgressDir: "/run/memlane-egress",
		HTTP: netip.AddrPortFrom(plain, httpPort), HTTPS: netip.AddrPortFrom(everywhere, httpsPort),
		Peers: netip.AddrPortFrom(everywhere, peerPort), Status: netip.AddrPortFrom(everywhere, statusPort),
		Audiences: config.audiences,
	}, func(ctx context.Context, review *authenticationv1.TokenReview) error {
		return a.api.Create(ctx, review)
	})}
	a.gateway.trouble.Store(&errNoCertificate)
	return nil
}

// serveGateway keeps Envoy up to date until ctx ends. While the API server is away, it has what was last heard.
func (a *Agent) serveGateway(ctx context.Context) {
	g := a.gateway
	if g == nil {
		return
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { g.serveAndDrain(ctx) })

	issued, haveIssued := a.secret(ctx, g.config.secret)
	own, haveOwn := a.secret(ctx, g.config.clientsSecret)
	if !cache.WaitForCacheSync(ctx.Done(), a.haveNodes, haveIssued, haveOwn) {
		return
	}
	// The tick is for the Secrets, and for the moment at which a successor takes over.
	for tick := time.Tick(time.Second); ; {
		changed := a.places.changed()
		state, err := gatewayState(issued(), own(), g.config.clientsSecret, time.Now())
		if state != nil {
			state.Peers = peersOf(a.otherNodes())
			err = errors.Join(g.Set(ctx, *state), err)
		}
		g.trouble.Store(&err)
		select {
		case <-changed:
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (g *nodeGateway) serveAndDrain(ctx context.Context) {
	draining, stop := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		time.AfterFunc(g.config.drain, stop)
		g.Drain(draining)
	})
	for err := g.Serve(draining); pause(ctx, observeEvery); err = g.Serve(draining) {
		slog.Warn("cannot serve Envoy, and will keep trying", "error", err)
	}
}

// secret follows one Secret, which is all that the agent's role allows. A mounted one can lag by over a minute.
func (a *Agent) secret(ctx context.Context, name string) (data func() map[string][]byte, synced cache.InformerSynced) {
	if name == "" {
		return func() map[string][]byte { return nil }, func() bool { return true }
	}
	store, synced := mirror(ctx, a.api, &corev1.Secret{}, &corev1.SecretList{}, nil,
		client.InNamespace(a.gateway.config.namespace), client.MatchingFields{"metadata.name": name})
	return func() map[string][]byte {
		if secrets := itemsOf[corev1.Secret](store); len(secrets) > 0 {
			return secrets[0].Data
		}
		return nil
	}, synced
}

// gatewayState picks the certificates. It can give both a state, which is the best to be had, and an error.
func gatewayState(issued, own map[string][]byte, ownName string, now time.Time) (*gateway.State, error) {
	ring := keyring.Parse(issued[keyring.SecretKey])
	if len(ring) == 0 {
		return nil, errNoCertificate
	}
	serving := ring.Serving(now)
	pair := gateway.KeyPair{Certificate: serving.Certificate, Key: serving.Key}
	state := &gateway.State{Node: pair, Clients: pair, Authorities: ring.Bundle()}
	var expired error
	if now.After(serving.TLS().Leaf.NotAfter) {
		expired = errors.New("the gateway's certificate has expired; start the operator, which renews it")
	}
	if ownName == "" {
		return state, expired
	}
	pair = gateway.KeyPair{Certificate: own[corev1.TLSCertKey], Key: own[corev1.TLSPrivateKeyKey]}
	if _, err := tls.X509KeyPair(pair.Certificate, pair.Key); err != nil {
		return state, fmt.Errorf("clients are shown the operator's certificate, because the Secret %s is missing or unusable (%w); give it a tls.crt and its tls.key", ownName, err)
	}
	state.Clients = pair
	return state, expired
}

// peersOf lists the live nodes that have a replica, since Envoy checks on each one that it is told of.
func peersOf(nodes []*v1alpha1.OffloadNode, self string, now time.Time) []gateway.Peer {
	var peers []gateway.Peer
	for _, node := range nodes {
		address, err := netip.ParseAddrPort(node.Status.GatewayAddress)
		serves := slices.ContainsFunc(node.Status.Services, func(service v1alpha1.NodeService) bool { return service.Replicas > 0 })
		if err == nil && serves && isOtherLiveNode(node, self, now) {
			peers = append(peers, gateway.Peer{Node: node.Name, Address: address})
		}
	}
	slices.SortFunc(peers, func(a, b gateway.Peer) int { return cmp.Compare(a.Node, b.Node) })
	return peers
}

// gatewayReport is the gateway's part of a node's status.
type gatewayReport struct {
	address         string
	reason, message string
}

func (g *nodeGateway) observe(ctx context.Context) *gatewayReport {
	if g == nil {
		return nil
	}
	health := g.Health(ctx)
	health.Trouble = cmp.Or(*g.trouble.Load(), health.Trouble)
	return reportOn(g.address, health)
}

func reportOn(address netip.AddrPort, health gateway.Health) *gatewayReport {
	report := &gatewayReport{address.String(), v1alpha1.GatewayServing, "Envoy serves clients, and reaches every node that has a replica"}
	if nodes := health.Unreachable; health.Trouble != nil {
		report.reason, report.message = v1alpha1.GatewayNotServing, health.Trouble.Error()
	} else if len(nodes) > 0 {
		names := strings.Join(nodes[:min(len(nodes), unreachableNamed)], ", ")
		if len(nodes) > unreachableNamed {
			names += fmt.Sprintf(" and %d more", len(nodes)-unreachableNamed)
		}
		report.reason = v1alpha1.GatewayPeersUnreachable
		report.message = fmt.Sprintf("the gateway cannot reach %s; check memlane's pod there, and that the network allows port %d between memlane's pods", names, peerPort)
	}
	return report
}

func (r *gatewayReport) describe(status *v1alpha1.OffloadNodeStatus) {
	if r == nil {
		status.GatewayAddress = ""
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.NodeGateway)
		return
	}
	status.GatewayAddress = r.address
	condition := metav1.Condition{Type: v1alpha1.NodeGateway, Status: metav1.ConditionFalse, Reason: r.reason, Message: r.message}
	if r.reason == v1alpha1.GatewayServing {
		condition.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, condition)
}
