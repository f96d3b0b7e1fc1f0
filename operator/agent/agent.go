// Package agent joins a node's sidecar to Kubernetes, of which the sidecar knows nothing. It says
// which pod each process is in, gives the sidecar each pod's policy, and reports the node's status.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	reconnectEvery = 100 * time.Millisecond
	forgetEvery    = 30 * time.Second
)

var errNoSidecar = errors.New("the sidecar is not running; see its container's log")

// Config is the agent's command line, which describes each field.
type Config struct {
	Node, AdminSocket, CRISocket, StateDir, DeviceReport, Proc string
}

// Agent serves one node.
type Agent struct {
	config  Config
	api     client.WithWatch
	sidecar *admin.Client
	runtime containerRuntime
	view    *view
	// Every OffloadNode.
	nodes     cache.Store
	haveNodes cache.InformerSynced
	places    places
	// Nudged when a process that may serve has been admitted.
	newServer chan struct{}
	// Nil if the node has none.
	gateway *nodeGateway

	// Why the sidecar does not have the node's policies.
	link       atomic.Pointer[error]
	refused    atomic.Pointer[[]admin.RefusedPolicy]
	unanswered rate.Sometimes
}

// New returns an agent that has reached nothing yet.
func New(config Config, api client.WithWatch) *Agent {
	a := &Agent{
		config: config, api: api, sidecar: admin.NewClient(config.AdminSocket),
		view:       loadView(filepath.Join(config.StateDir, "view.json")),
		newServer:  make(chan struct{}, 1),
		unanswered: rate.Sometimes{Interval: 5 * time.Second},
	}
	a.link.Store(&errNoSidecar)
	return a
}

// Run serves until ctx ends. It outlasts the sidecar, the container runtime and the API server.
func (a *Agent) Run(ctx context.Context) error {
	connection, err := dialRuntime(a.config.CRISocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	a.runtime = containerRuntime{cri.NewRuntimeServiceClient(connection), a.config.Proc}
	nodeChanged := make(chan struct{}, 1)
	a.nodes, a.haveNodes = mirror(ctx, a.api, &v1alpha1.OffloadNode{}, &v1alpha1.OffloadNodeList{}, nodeChanged)

	var tasks sync.WaitGroup
	tasks.Go(func() { a.places.follow(ctx, nodeChanged) })
	tasks.Go(func() { a.serveGateway(ctx) })
	for _, task := range []func(context.Context){a.followCluster, a.followSidecar, a.forgetEndedPods, a.publishStatus} {
		tasks.Go(func() { task(ctx) })
	}
	tasks.Wait()
	return nil
}

// Ready fails unless the sidecar has the node's policies.
func (a *Agent) Ready() error { return *a.link.Load() }

func (a *Agent) setLink(trouble error) {
	switch old := *a.link.Swap(&trouble); {
	case trouble == nil && old != nil:
		slog.Info("the sidecar has the node's policies")
	case trouble != nil && (old == nil || old.Error() != trouble.Error()):
		slog.Warn("no new process can connect", "error", trouble)
	}
}

func (a *Agent) followSidecar(ctx context.Context) {
	for {
		err := a.converse(ctx)
		if ctx.Err() != nil {
			return
		}
		a.setLink(sidecarTrouble(err))
		pause(ctx, reconnectEvery)
	}
}

// sidecarTrouble replaces the client's remedy, which is for a laptop.
func sidecarTrouble(err error) error {
	if errors.Is(err, admin.ErrNoSidecar) {
		return errNoSidecar
	}
	return err
}

func (a *Agent) forgetEndedPods(ctx context.Context) {
	for pause(ctx, forgetEvery) {
		asking, cancel := context.WithTimeout(ctx, questionPatience)
		if sandboxes, err := a.runtime.sandboxes(asking); err == nil {
			a.view.forget(func(uid types.UID) bool { return sandboxes[uid] != nil })
		}
		cancel()
	}
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
