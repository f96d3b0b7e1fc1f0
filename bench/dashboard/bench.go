// Package dashboard measures the real operator under the telemetry of a large cluster. The nodes and the
// API server are simulated; the TLS, authentication, receiver, store, caches, tuner and API are not.
package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

// FewestRounds is how many exports of each node it takes before the overview has all of their rates.
const FewestRounds = 3

// Scale is the size of a run. A round is one export from each node.
type Scale struct{ Nodes, Workloads, Rounds int }

// Result is what a run measured.
type Result struct {
	PeakMemoryBytes, Cores float64
	// MedianOverview and SlowestOverview are over the whole run, while exports arrive.
	MedianOverview, SlowestOverview time.Duration
	// ExportBytes is the size of one before compression.
	ExportBytes int
	// Accepted is a share of the exports. Shown is the last overview's share of the workloads, and Rate of their calls.
	Accepted, Shown, Rate float64
}

// Run runs the operator at the path program.
func Run(ctx context.Context, program string, scale Scale) (result Result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	world := newWorld(scale.Nodes, scale.Workloads, time.Now().Add(-time.Hour))
	interval := telemetry.Interval(scale.Nodes)
	exports, err := render(world, scale.Rounds, interval)
	if err != nil {
		return result, err
	}
	result.ExportBytes = proto.Size(world.sidecars[0].Export(time.Now()))

	cluster := newAPIServer(world)
	server := httptest.NewServer(cluster)
	defer server.Close()
	directory, err := os.MkdirTemp("", "memlane-bench-")
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(directory)
	o, err := startOperator(ctx, program, directory, server.URL)
	if err != nil {
		return result, err
	}
	defer func() { err = o.stop(err) }()
	if err := o.await(ctx, cluster); err != nil {
		return result, err
	}

	_, cpuBefore, errBefore := o.usage(ctx)
	start := time.Now()
	end := start.Add(time.Duration(scale.Rounds) * interval)
	var nodes sync.WaitGroup
	var accepted atomic.Int64
	for node, rounds := range exports {
		first := start.Add(interval * time.Duration(node) / time.Duration(len(exports)))
		nodes.Go(func() { accepted.Add(o.report(ctx, nodeName(node), first, interval, rounds)) })
	}
	times, last, err := o.watch(ctx, end)
	if err != nil {
		return result, err
	}
	nodes.Wait()
	memory, cpuAfter, err := o.usage(ctx)

	result.PeakMemoryBytes, result.Cores = memory, (cpuAfter-cpuBefore)/time.Since(start).Seconds()
	result.MedianOverview, result.SlowestOverview = times[len(times)/2], times[len(times)-1]
	result.Accepted = float64(accepted.Load()) / float64(scale.Nodes*scale.Rounds)
	result.Shown = float64(last.Workloads) / float64(scale.Workloads)
	result.Rate = last.Totals.CallsPerSecond / float64(scale.Workloads*podsPerWorkload*(smallCallsPerSecond+largeCallsPerSecond))
	return result, errors.Join(errBefore, err)
}

// render makes every export beforehand, so that the simulated nodes leave this machine's CPU to the operator.
func render(w *world, rounds int, interval time.Duration) ([][][]byte, error) {
	exports, now := make([][][]byte, len(w.sidecars)), time.Now()
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	for node, sidecar := range w.sidecars {
		work.Go(func() error {
			for round := range rounds {
				export, err := proto.Marshal(sidecar.Export(now.Add(time.Duration(round) * interval)))
				if err != nil {
					return err
				}
				exports[node] = append(exports[node], slices.Clone(telemetry.Compress(export)))
			}
			return nil
		})
	}
	return exports, work.Wait()
}

// report sends one node's exports over a connection of its own, and says how many were accepted.
func (o *operator) report(ctx context.Context, node string, first time.Time, interval time.Duration, exports [][]byte) (accepted int64) {
	transport := &http.Transport{TLSClientConfig: o.tls}
	defer transport.CloseIdleConnections()
	for round, export := range exports {
		time.Sleep(time.Until(first.Add(time.Duration(round) * interval)))
		sending, cancel := context.WithTimeout(ctx, 2*telemetry.Step)
		if _, err := telemetry.Send(sending, transport, o.telemetry, node, export); err == nil {
			accepted++
		}
		cancel()
	}
	return accepted
}

// watch asks for the overview twice a second, as ten open pages would, and gives the times in order.
func (o *operator) watch(ctx context.Context, end time.Time) (times []time.Duration, last api.Overview, err error) {
	for ticks := time.Tick(500 * time.Millisecond); len(times) == 0 || time.Now().Before(end); {
		<-ticks
		asked := time.Now()
		if last, err = api.Call[api.Overview](ctx, o, api.GetOverview, api.Request{}); err != nil {
			return nil, last, fmt.Errorf("the overview failed: %w", err)
		}
		times = append(times, time.Since(asked))
	}
	slices.Sort(times)
	return times, last, nil
}
