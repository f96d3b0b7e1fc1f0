// Package gatewaytest runs nodes' gateways without Kubernetes, for tests and benchmarks: the real
// Envoy with the chart's bootstrap, and the real sidecar. Only the API server's verdict on a token is made up.
package gatewaytest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	authentication "k8s.io/api/authentication/v1"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/gateway"
	"memlane.io/memlane/operator/keyring"
)

const (
	// Audience is the one that these gateways take.
	Audience = "memlane"
	// Host is the name in their certificates.
	Host = "memlane-gateway.memlane-system.svc"
	// Envoy is where the Makefile puts it, from the repository's root.
	Envoy = ".tools/envoy/envoy/_bin/envoy"

	patience = time.Minute
)

// Subject is that of the operator's certificates.
var Subject = keyring.Subject{Name: "memlane gateway", Hosts: []string{Host}, Mutual: true}

// signature stands for the API server's.
var signature = rand.Text()

// Token returns one that these gateways accept as a pod's.
func Token(namespace, serviceAccount, pod string) string {
	claims := fmt.Sprintf(`{"aud": [%q], "exp": %d}`, Audience, time.Now().Add(24*time.Hour).Unix())
	return fmt.Sprintf("%s:%s:%s.%s.%s", namespace, serviceAccount, pod, base64.RawURLEncoding.EncodeToString([]byte(claims)), signature)
}

func review(_ context.Context, review *authentication.TokenReview) error {
	parts := strings.Split(review.Spec.Token, ".")
	if names := strings.Split(parts[0], ":"); parts[2] == signature {
		review.Status = authentication.TokenReviewStatus{Authenticated: true, Audiences: review.Spec.Audiences, User: authentication.UserInfo{
			Username: "system:serviceaccount:" + names[0] + ":" + names[1],
			Extra:    map[string]authentication.ExtraValue{"authentication.kubernetes.io/pod-name": {names[2]}},
		}}
	}
	return nil
}

// Node is one node's gateway. Its sockets are all in Dir.
type Node struct {
	*gateway.Gateway
	Name, Dir      string
	Config         gateway.Config
	Envoy, Sidecar *exec.Cmd
	// StopAgent ends the agent's part, until StartAgent.
	StopAgent func()

	root string
}

// Start runs an Envoy, on a loopback address of its own, and its agent's part. root is the repository's.
func Start(root, name string) (*Node, error) {
	bootstrap, err := os.ReadFile(filepath.Join(root, "charts/memlane/files/envoy.yaml"))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gateway")
	if err != nil {
		return nil, err
	}
	var ip [4]byte
	_, _ = rand.Read(ip[:]) // It never fails.
	ip[0], ip[1], ip[3] = 127, ip[1]&0x7f|1, ip[3]&0x7f|1
	port := func(number uint16) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom4(ip), number) }
	n := &Node{Name: name, Dir: dir, root: root, Config: gateway.Config{
		EnvoyDir: dir, BridgeDir: dir, EgressDir: dir, Audiences: []string{Audience},
		HTTP: port(9480), HTTPS: port(9481), Peers: port(9482), Status: port(9483),
	}}
	n.StartAgent()
	n.Envoy, err = n.run(Envoy, "--config-yaml", string(bytes.ReplaceAll(bootstrap, []byte("/run/memlane-envoy"), []byte(dir))),
		"--concurrency", "2", "--disable-hot-restart", "--log-level", "warn")
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// StartAgent starts the agent's part afresh, knowing nothing.
func (n *Node) StartAgent() {
	started := gateway.New(n.Config, review)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { _ = started.Serve(ctx) }) // Join then fails.
	n.Gateway, n.StopAgent = started, func() { cancel(); serving.Wait() }
}

// Path is where one of the node's sockets or logs is.
func (n *Node) Path(name string) string { return filepath.Join(n.Dir, name) }

// StartSidecar runs a sidecar behind the gateway. Applications connect at memlane.sock.
func (n *Node) StartSidecar(args ...string) (err error) {
	n.Sidecar, err = n.run("bin/memlane-sidecar", slices.Concat([]string{
		"--socket", n.Path("memlane.sock"), "--admin-socket", n.Path("admin-api.sock"), "--http-socket", n.Path("http.sock"),
		"--peer-socket", n.Path("peer.sock"), "--egress-socket", n.Path("egress.sock"),
	}, args)...)
	return err
}

// Admin is a client of the node's sidecar.
func (n *Node) Admin() *admin.Client { return admin.NewClient(n.Path("admin-api.sock")) }

func (n *Node) run(program string, args ...string) (*exec.Cmd, error) {
	log, err := os.Create(n.Path(filepath.Base(program) + ".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := exec.Command(filepath.Join(n.root, program), args...)
	command.Stderr, command.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("%w; `make build envoy` provides it", err)
	}
	return command, nil
}

// Logs returns what the node's programs have said.
func (n *Node) Logs() string {
	envoy, _ := os.ReadFile(n.Path("envoy.log"))
	sidecar, _ := os.ReadFile(n.Path("memlane-sidecar.log"))
	return string(envoy) + string(sidecar)
}

// Close ends the node's processes, and removes its files.
func (n *Node) Close() {
	for _, command := range []*exec.Cmd{n.Envoy, n.Sidecar} {
		if command != nil {
			_, _ = command.Process.Kill(), command.Wait()
		}
	}
	n.StopAgent()
	os.RemoveAll(n.Dir)
}

// State is what an agent would set at the given time, with that keyring and those other nodes.
func State(ring keyring.Ring, now time.Time, peers ...*Node) gateway.State {
	serving := ring.Serving(now)
	pair := gateway.KeyPair{Certificate: serving.Certificate, Key: serving.Key}
	state := gateway.State{Node: pair, Clients: pair, Authorities: ring.Bundle()}
	for _, peer := range peers {
		state.Peers = append(state.Peers, gateway.Peer{Node: peer.Name, Address: peer.Config.Peers})
	}
	return state
}

// Join tells each node of the others, and waits until all reach each other.
func Join(ctx context.Context, ring keyring.Ring, nodes ...*Node) error {
	for i, node := range nodes {
		if err := node.Set(ctx, State(ring, time.Now(), slices.Concat(nodes[:i], nodes[i+1:])...)); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := node.Await(ctx, func(health gateway.Health) bool { return health.Trouble == nil && health.Unreachable == nil }); err != nil {
			return err
		}
	}
	return nil
}

// Await waits until the node's health is as wanted.
func (n *Node) Await(ctx context.Context, wanted func(gateway.Health) bool) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if health := n.Health(ctx); wanted(health) {
			return nil
		} else if time.Now().After(deadline) || ctx.Err() != nil {
			return errors.Join(ctx.Err(), fmt.Errorf("%s is still %+v; it logged:\n%s", n.Name, health, n.Logs()))
		}
	}
}
