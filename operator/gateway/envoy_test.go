package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/operator/gateway"
	"memlane.io/memlane/operator/gateway/gatewaytest"
	"memlane.io/memlane/operator/keyring"
)

// These tests are of Envoy as the agent configures it, with a sink that shows what it passes on.

const (
	root     = "../.."
	lifetime = time.Hour
	flags    = "x-memlane-envoy-flags"
)

var token = gatewaytest.Token("vision", "seer", "camera-1")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(root, program)); err != nil {
		dsatest.CannotRun(t, program+" is missing; `make test-go` provides it")
	}
}

func newRing(t *testing.T) keyring.Ring {
	ring, err := keyring.Ring{}.Renewed(gatewaytest.Subject, lifetime, time.Now())
	must(t, err)
	return ring
}

func startNode(t *testing.T, name string) *gatewaytest.Node {
	need(t, gatewaytest.Envoy)
	node, err := gatewaytest.Start(root, name)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s logged:\n%s", name, node.Logs())
		}
		node.Close()
	})
	return node
}

type sinks struct {
	near, far *gatewaytest.Node
	stopFar   func()
	ring      keyring.Ring
}

func startSinks(t *testing.T) sinks {
	t.Parallel()
	s := sinks{near: startNode(t, "near"), far: startNode(t, "far.example.com"), ring: newRing(t)}
	for _, node := range []*gatewaytest.Node{s.near, s.far} {
		stop, err := node.StartSink()
		must(t, err)
		t.Cleanup(stop)
		s.stopFar = stop
	}
	must(t, gatewaytest.Join(t.Context(), s.ring, s.near, s.far))
	return s
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) seen() (seen gatewaytest.Seen) {
	_ = json.Unmarshal([]byte(a.body), &seen) // An error's body leaves it empty.
	return seen
}

// send takes headers as names and values in turn.
func send(transport *http.Transport, method, url string, body io.Reader, headers ...string) (answer, error) {
	request, err := http.NewRequest(method, url, body)
	if err != nil {
		return answer{}, err
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text)}, err
}

func post(t *testing.T, transport *http.Transport, url string, headers ...string) answer {
	t.Helper()
	got, err := send(transport, http.MethodPost, url, strings.NewReader("body"), headers...)
	must(t, err)
	return got
}

func plain() *http.Transport { return &http.Transport{DisableKeepAlives: true} }

// egress reaches a node's Envoy as its bridge does.
func egress(node *gatewaytest.Node) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", node.Path("egress.sock"))
	}}
}

func callNode(t *testing.T, from *gatewaytest.Node, name string) answer {
	t.Helper()
	return post(t, egress(from), "http://peer/peer/v1/call", "x-memlane-node", name)
}

func secure(trusted keyring.Ring, shown ...tls.Certificate) *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted.Bundle())
	return &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		RootCAs: roots, ServerName: gatewaytest.Host,
		// Certificates would be shown only to a server that names their authority.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &append(shown, tls.Certificate{})[0], nil
		},
	}}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func TestWhatEachPortLetsThrough(t *testing.T) {
	s := startSinks(t)
	config, bearer := s.near.Config, "Bearer "+token
	url := fmt.Sprintf("http://%s/v1/vision/detector/infer", config.HTTP)

	t.Run("a token becomes an identity, and goes no further", func(t *testing.T) {
		for _, got := range []answer{
			post(t, plain(), url, "Authorization", bearer),
			post(t, secure(s.ring), fmt.Sprintf("https://%s/peer/v1/call", config.HTTPS), "Authorization", "bearer  "+token),
			// A proxy drops the headers that this one names.
			post(t, plain(), url, "Authorization", bearer, "Connection", "x-memlane-caller-pod"),
		} {
			seen := got.seen()
			who := seen.Header.Values("x-memlane-caller-namespace")
			who = slices.Concat(who, seen.Header.Values("x-memlane-caller-service-account"), seen.Header.Values("x-memlane-caller-pod"))
			if fmt.Sprint(who) != "[vision seer camera-1]" || seen.Header.Get("Authorization") != "" || seen.Socket != s.near.Path("http.sock") {
				t.Errorf("got %+v", got)
			}
		}
	})

	t.Run("a request without a good token, or with an identity of its own, is refused", func(t *testing.T) {
		for name, c := range map[string]struct {
			headers []string
			status  int
			text    string
		}{
			"no token":       {nil, 401, "--audience memlane"},
			"a password":     {[]string{"Authorization", "Basic YTpi"}, 401, "Bearer TOKEN"},
			"two tokens":     {[]string{"Authorization", bearer, "Authorization", bearer}, 401, "Bearer TOKEN"},
			"not signed":     {[]string{"Authorization", bearer + "x"}, 401, "does not accept"},
			"an identity":    {[]string{"X-Memlane-Caller-Namespace", "vision"}, 403, "only the gateway"},
			"and a token":    {[]string{"Authorization", bearer, "x-memlane-caller-workload", "billing"}, 403, "only the gateway"},
			"that is empty":  {[]string{"Authorization", bearer, "x-memlane-caller-pod", ""}, 403, "only the gateway"},
			"that is unread": {[]string{"Authorization", bearer, "x-memlane-caller-pod", "\xff"}, 403, "only the gateway"},
		} {
			got := post(t, plain(), url, c.headers...)
			var failure struct{ Code, Error string }
			must(t, json.Unmarshal([]byte(got.body), &failure))
			if got.status != c.status || !strings.Contains(failure.Error, c.text) || failure.Code != got.header.Get("x-memlane-error") {
				t.Errorf("%s: got %+v", name, got)
			}
		}
	})

	t.Run("only gRPC reaches the bridge over HTTP/2", func(t *testing.T) {
		h2c := &http.Transport{Protocols: new(http.Protocols)}
		h2c.Protocols.SetUnencryptedHTTP2(true)
		for kind, want := range map[string]string{"application/grpc": "HTTP/2.0", "application/x-npy": "HTTP/1.1"} {
			if got := post(t, h2c, url, "Authorization", bearer, "Content-Type", kind); got.seen().Protocol != want {
				t.Errorf("%s: got %+v", kind, got)
			}
		}
		if got := post(t, h2c, url, "Content-Type", "application/grpc"); got.header.Get("grpc-status") != "16" {
			t.Errorf("without a token, got %+v", got)
		}
	})

	t.Run("the peer port takes only the cluster's certificate", func(t *testing.T) {
		call := func(transport *http.Transport, scheme string) (answer, error) {
			return send(transport, http.MethodPost, fmt.Sprintf("%s://%s/peer/v1/call", scheme, config.Peers), nil, "Authorization", bearer)
		}
		if got, err := call(secure(s.ring, *s.ring[0].TLS()), "https"); got.seen().Socket != s.near.Path("peer.sock") {
			t.Fatalf("with it, got %+v, %v", got, err)
		}
		for name, transport := range map[string]*http.Transport{"none": secure(s.ring), "another cluster's": secure(s.ring, *newRing(t)[0].TLS())} {
			if got, err := call(transport, "https"); err == nil {
				t.Errorf("with %s, got %+v", name, got)
			}
		}
		if got, err := call(plain(), "http"); err == nil {
			t.Errorf("without TLS, got %+v", got)
		}
	})

	t.Run("the bridge reaches the node that it names, and nothing else", func(t *testing.T) {
		if got := callNode(t, s.near, s.far.Name); got.seen().Socket != s.far.Path("peer.sock") {
			t.Errorf("got %+v", got)
		}
		for _, name := range []string{"", "agent", "admin", "bridge-peer", "node/" + s.far.Name} {
			if got := callNode(t, s.near, name); got.header.Get(flags) != "NR" {
				t.Errorf("%q: got %+v", name, got)
			}
		}
	})

	t.Run("the status port has none of the admin interface but metrics", func(t *testing.T) {
		for request, want := range map[string]int{
			"GET /readyz": 200, "GET /metrics": 200, "GET /config_dump": 404, "GET /metrics/../config_dump": 404,
			"GET /metrics?filter=x": 404, "POST /metrics": 404, "POST /quitquitquit": 404, "POST /v1/vision/detector/infer": 404,
		} {
			method, path, _ := strings.Cut(request, " ")
			got, err := send(plain(), method, fmt.Sprintf("http://%s%s", config.Status, path), nil)
			if err != nil || got.status != want || request == "GET /metrics" && !strings.Contains(got.body, "envoy_cluster_membership_healthy{") {
				t.Errorf("%s: got %.300v, %v", request, fmt.Sprint(got), err)
			}
		}
	})

	t.Run("a draining gateway answers, and has the client connect again, until the next agent", func(t *testing.T) {
		keepsConnections := func() bool {
			transport, reused := &http.Transport{}, false
			defer transport.CloseIdleConnections()
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { reused = got.Reused }})
			for range 2 {
				request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
				must(t, err)
				request.Header.Set("Authorization", bearer)
				response, err := transport.RoundTrip(request)
				must(t, err)
				_, err = io.Copy(io.Discard, response.Body)
				if must(t, errors.Join(err, response.Body.Close())); response.StatusCode != http.StatusOK {
					return false
				}
			}
			return reused
		}
		s.near.Drain(t.Context())
		if keepsConnections() || post(t, plain(), url, "Authorization", bearer).status != 200 {
			t.Error("it kept a connection, or did not answer")
		}
		s.near.StopAgent()
		s.near.StartAgent()
		eventually(t, "connections to be kept again", keepsConnections)
	})

	t.Run("without the agent no token passes, and nodes still reach each other", func(t *testing.T) {
		s.near.StopAgent()
		if got := post(t, plain(), url, "Authorization", bearer); got.status != 503 || !strings.Contains(got.body, "agent is not answering") {
			t.Errorf("got %+v", got)
		}
		s.near.StartAgent()
		eventually(t, "the new agent", func() bool { return post(t, plain(), url, "Authorization", bearer).status == 200 })
		if got := callNode(t, s.near, s.far.Name); got.status != 200 {
			t.Errorf("got %+v", got)
		}
	})

	t.Run("without the sidecar a call fails as never taken", func(t *testing.T) {
		s.stopFar()
		eventually(t, "the refusal", func() bool {
			return slices.Contains([]string{"UF", "UH"}, callNode(t, s.near, s.far.Name).header.Get(flags))
		})
		got := post(t, plain(), fmt.Sprintf("http://%s/", s.far.Config.HTTP), "Authorization", bearer)
		if got.status != 503 || !strings.Contains(got.body, `"code":"unavailable"`) {
			t.Errorf("got %+v", got)
		}
	})
}

// upload starts a call to another node, which lasts until finish.
func upload(t *testing.T, from *gatewaytest.Node, to string) (finish func()) {
	body, writer := io.Pipe()
	var got answer
	var err error
	var call sync.WaitGroup
	call.Go(func() { got, err = send(egress(from), http.MethodPost, "http://peer/", body, "x-memlane-node", to) })
	// More than the buffers on the way hold, so it has reached the other end.
	const size = 32 << 20
	_, writeErr := writer.Write(make([]byte, size))
	must(t, writeErr)
	return func() {
		writer.Close()
		if call.Wait(); got.seen().Bytes != size {
			t.Errorf("the long call ended with %+v, %v", got, err)
		}
	}
}

func TestCertificatesRotateAndNodesLeaveUnderCalls(t *testing.T) {
	s := startSinks(t)
	finish := upload(t, s.near, s.far.Name)
	var calls atomic.Int64
	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() {
		for ; ctx.Err() == nil; calls.Add(1) {
			got, err := send(egress(s.near), http.MethodPost, "http://peer/", nil, "x-memlane-node", s.far.Name)
			if got.status != 200 {
				t.Errorf("a call got %+v, %v", got, err)
				stop()
			}
			time.Sleep(5 * time.Millisecond)
		}
	})

	start, first := time.Now(), s.ring
	both, err := first.Renewed(gatewaytest.Subject, lifetime, start.Add(lifetime*3/4))
	must(t, err)
	accepts := func(node *gatewaytest.Node, trusted keyring.Ring, shown keyring.Pair) bool {
		_, err := send(secure(trusted, *shown.TLS()), http.MethodGet, fmt.Sprintf("https://%s/", node.Config.Peers), nil)
		return err == nil
	}
	for _, step := range []struct {
		name string
		ring keyring.Ring
		age  time.Duration
		done func(*gatewaytest.Node) bool
	}{
		{"trust the successor", both, lifetime * 3 / 4, func(n *gatewaytest.Node) bool { return accepts(n, first, both[1]) }},
		{"show it", both, lifetime * 9 / 10, func(n *gatewaytest.Node) bool { return accepts(n, both[1:], both[0]) }},
		{"refuse the first", both[1:], lifetime, func(n *gatewaytest.Node) bool { return !accepts(n, both, both[0]) }},
	} {
		for node, peer := range map[*gatewaytest.Node]*gatewaytest.Node{s.near: s.far, s.far: s.near} {
			must(t, node.Set(ctx, gatewaytest.State(step.ring, start.Add(step.age), peer)))
			eventually(t, node.Name+" to "+step.name, func() bool { return step.done(node) })
			// These hold the open connections, so that the next calls need new ones.
			defer upload(t, s.near, s.far.Name)()
			before := calls.Load()
			eventually(t, "more calls", func() bool { return calls.Load() > before+3 || ctx.Err() != nil })
		}
	}
	stop()
	traffic.Wait()

	// A node is dropped when its last replica starts to drain, and that replica still has calls to answer.
	must(t, s.near.Set(t.Context(), gatewaytest.State(both[1:], start)))
	eventually(t, "the node to be dropped", func() bool { return callNode(t, s.near, s.far.Name).header.Get(flags) == "NR" })
	finish()
}

func TestASilentNodeIsNoticedAndRefusedUntilItAnswers(t *testing.T) {
	s := startSinks(t)
	// With traffic, a node is checked often.
	callNode(t, s.near, s.far.Name)
	must(t, s.far.Envoy.Process.Signal(syscall.SIGSTOP))
	must(t, s.near.Await(t.Context(), func(health gateway.Health) bool { return slices.Equal(health.Unreachable, []string{s.far.Name}) }))
	if got := callNode(t, s.near, s.far.Name); got.header.Get(flags) != "UH" {
		t.Errorf("got %+v", got)
	}
	must(t, s.far.Envoy.Process.Signal(syscall.SIGCONT))
	eventually(t, "calls to pass again", func() bool { return callNode(t, s.near, s.far.Name).status == 200 })
}

func TestHealthSaysWhatIsWrongWithEnvoy(t *testing.T) {
	t.Parallel()
	node, ring := startNode(t, "alone"), newRing(t)
	await := func(text string) {
		t.Helper()
		must(t, node.Await(t.Context(), func(health gateway.Health) bool { return strings.Contains(fmt.Sprint(health.Trouble), text) }))
	}
	await("not listening yet")
	must(t, gatewaytest.Join(t.Context(), ring, node))

	state := gatewaytest.State(ring, time.Now())
	state.Clients.Key = bytes.ToLower(state.Clients.Key)
	must(t, node.Set(t.Context(), state))
	await("rejected its configuration")
	must(t, gatewaytest.Join(t.Context(), ring, node))
	// It logs one line for each of its three secrets.
	if count := strings.Count(node.Logs(), "rejected") / 3; count > 1 {
		t.Errorf("Envoy was sent what it rejected %d times", count)
	}

	must(t, node.Envoy.Process.Kill())
	await("not running")
}
