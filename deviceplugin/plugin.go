package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"sync"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// Plugin serves a node's resources.
type Plugin struct {
	config    *Config
	inventory *inventory
	preloader *preloader
	resources []*resource
	// What was last logged.
	logged  report.Report
	trouble string
}

// New returns a plugin for a valid configuration.
func New(config Config) *Plugin {
	p := &Plugin{config: &config, inventory: newInventory(&config)}
	names := []string{v1alpha1.ResourceIPC}
	if config.DSA {
		names = append(names, v1alpha1.ResourceDSAShared, v1alpha1.ResourceDSADedicated)
	}
	if config.PreloadDir != "" {
		p.preloader, names = &preloader{config: &config}, append(names, v1alpha1.ResourcePreload)
	}
	for _, name := range names {
		p.resources = append(p.resources, newResource(name, p.config))
	}
	return p
}

// Run serves until ctx ends. Device nodes stay, so that containers can restart while it is away.
func (p *Plugin) Run(ctx context.Context) {
	// After a reboot the kubelet rejects each pod whose devices are not healthy in the first list.
	p.refresh(ctx)
	var servers sync.WaitGroup
	for _, r := range p.resources {
		servers.Go(func() { r.serve(ctx) })
	}
	for pause(ctx, p.config.ScanInterval) {
		p.refresh(ctx)
	}
	servers.Wait()
}

// Ready fails unless the kubelet is watching every resource.
func (p *Plugin) Ready() error {
	for _, r := range p.resources {
		if r.watchers.Load() == 0 {
			return fmt.Errorf("%s is not registered with the kubelet", r.name)
		}
	}
	return nil
}

func (p *Plugin) refresh(ctx context.Context) {
	found, storing := p.inventory.refresh(ctx)
	// A probe that was cut short says nothing of its queue.
	if ctx.Err() != nil {
		return
	}
	queues := p.inventory.queues
	placing := placeNodes(p.config, queues)
	if placing != nil {
		// A container whose device node is missing cannot start at all, and one with no queue can.
		queues = nil
		found.Problem = &report.Problem{
			Code: "no-nodes", Reason: placing.Error(), Remedy: "make --node-dir, --queue-dir and --cdi-dir writable",
		}
	}
	seats := newOffer(p.config, queues)
	if p.preloader != nil {
		seats[v1alpha1.ResourcePreload] = p.preloader.seats(len(seats[v1alpha1.ResourceIPC]))
	}
	for _, r := range p.resources {
		r.update(seats[r.name])
	}
	reporting := statefile.Save(filepath.Join(p.config.QueueDir, "report.json"), report.Version, found)
	p.log(found, errors.Join(storing, reporting))
}

func (p *Plugin) log(found report.Report, trouble error) {
	if trouble != nil && trouble.Error() != p.trouble {
		p.trouble = trouble.Error()
		slog.Warn("cannot write a file; make --state-dir and --queue-dir writable", "error", trouble)
	}
	if reflect.DeepEqual(found, p.logged) {
		return
	}
	p.logged = found
	if problem := found.Problem; problem != nil {
		slog.Info("no DSA queue is on offer", "reason", problem.Reason, "remedy", problem.Remedy)
	}
	for _, problem := range found.Provisioning {
		slog.Warn("a device was not provisioned", "reason", problem.Reason, "remedy", problem.Remedy)
	}
	for _, q := range found.Queues {
		if q.Problem == nil {
			slog.Info("a queue is on offer", "queue", q.Name, "mode", q.Mode)
		} else {
			slog.Warn("a queue is not on offer", "queue", q.Name, "reason", q.Problem.Reason, "remedy", q.Problem.Remedy)
		}
	}
}
