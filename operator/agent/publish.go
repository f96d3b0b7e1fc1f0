package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// Every agent watches every node's status, so a write costs the whole cluster.
const (
	observeEvery = 2 * time.Second
	// How soon the agent looks after admitting a server, which other nodes may be waiting for.
	observeSoon    = 25 * time.Millisecond
	gaugesEvery    = 15 * time.Second
	heartbeatEvery = 55 * time.Second
)

// publishStatus keeps the node's OffloadNode until ctx ends.
func (a *Agent) publishStatus(ctx context.Context) {
	complain := rate.Sometimes{Interval: time.Minute}
	// Nil when it has to be read again.
	var node *v1alpha1.OffloadNode
	for wait := observeEvery; ctx.Err() == nil; wait = a.awaitObservation(ctx, wait) {
		var err error
		if node, err = a.publish(ctx, node); err != nil && ctx.Err() == nil {
			complain.Do(func() { slog.Warn("cannot report the node's status, and will keep trying", "error", err) })
		}
	}
}

// awaitObservation waits, and returns the next wait, which doubles back up to observeEvery.
func (a *Agent) awaitObservation(ctx context.Context, wait time.Duration) time.Duration {
	select {
	case <-a.newServer:
		pause(ctx, observeSoon)
		return observeSoon
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return min(2*wait, observeEvery)
}

func (a *Agent) publish(ctx context.Context, node *v1alpha1.OffloadNode) (*v1alpha1.OffloadNode, error) {
	seen := a.observe(ctx)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, exists, _ := a.nodes.GetByKey(a.config.Node); node == nil || !exists {
		node = &v1alpha1.OffloadNode{ObjectMeta: metav1.ObjectMeta{Name: a.config.Node}}
		err := a.api.Get(ctx, client.ObjectKeyFromObject(node), node)
		if apierrors.IsNotFound(err) {
			err = a.api.Create(ctx, node)
		}
		if err != nil {
			return nil, err
		}
	}
	status := describe(node.Status, seen)
	if !isDue(node.Status, status, time.Now()) {
		return node, nil
	}
	node.Status = status
	node.Status.HeartbeatTime = metav1.Now()
	if err := a.api.Status().Update(ctx, node); err != nil {
		return nil, err
	}
	return node, nil
}

func (a *Agent) observe(ctx context.Context) observation {
	ctx, cancel := context.WithTimeout(ctx, questionPatience)
	defer cancel()
	var seen observation
	if answer, err := a.sidecar.Status(ctx); err != nil {
		seen.trouble = sidecarTrouble(err)
	} else {
		seen.sidecar, seen.trouble = &answer.Value, a.Ready()
	}
	if _, err := a.runtime.sandboxes(ctx); seen.trouble == nil {
		seen.trouble = err
	}
	seen.gateway = a.gateway.observe(ctx)
	if refused := a.refused.Load(); refused != nil {
		seen.refused = *refused
	}
	if err := statefile.Load(a.config.DeviceReport, report.Version, &seen.devices); err != nil && !errors.Is(err, fs.ErrNotExist) {
		seen.devices.Problem = &report.Problem{
			Code: "unreadable", Reason: fmt.Sprint("cannot read the device plugin's report: ", err), Remedy: "run both from one image",
		}
	}
	return seen
}

// isDue says whether a status is worth writing: at once for news, and later for a figure that moved.
func isDue(written, status v1alpha1.OffloadNodeStatus, now time.Time) bool {
	age := now.Sub(written.HeartbeatTime.Time)
	return age >= heartbeatEvery || age < 0 ||
		(age >= gaugesEvery && !equality.Semantic.DeepEqual(written, status)) ||
		!equality.Semantic.DeepEqual(withoutGauges(written), withoutGauges(status))
}

func withoutGauges(full v1alpha1.OffloadNodeStatus) v1alpha1.OffloadNodeStatus {
	status := *full.DeepCopy()
	status.Pods = 0
	status.Pool.Used.Set(0)
	status.Services = slices.DeleteFunc(status.Services, func(s v1alpha1.NodeService) bool { return s.Replicas == 0 })
	for at, service := range status.Services {
		status.Services[at] = v1alpha1.NodeService{Namespace: service.Namespace, Name: service.Name}
	}
	// A message may hold a figure.
	for at := range status.Conditions {
		status.Conditions[at].Message = ""
	}
	return status
}
