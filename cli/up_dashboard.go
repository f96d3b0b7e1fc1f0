package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/local"
	"memlane.io/memlane/operator/tuner"
	"memlane.io/memlane/web"
)

// companions are what `memlane up` runs beside its sidecar.
type companions struct {
	flags       *upFlags
	policyStore string
	node        *local.Node
	tuner       *tuner.Local
	port        *dashboard.Loopback
	// python runs the sample workloads.
	python string
	tasks  sync.WaitGroup

	stderr      io.Writer
	complaining rate.Sometimes
}

// newCompanions finds what would keep them from starting, before there is a sidecar to stop again.
func newCompanions(ctx context.Context, flags *upFlags, stderr io.Writer) (*companions, error) {
	c := &companions{
		flags: flags, policyStore: cmp.Or(flags.policyStore, flags.stateFile("policies")),
		stderr: stderr, complaining: rate.Sometimes{Interval: time.Minute},
	}
	file, err := local.LoadPolicyFile(c.policyStore)
	if err != nil {
		return nil, err
	}
	if flags.demo {
		if c.python, err = findSamplesPython(ctx); err != nil {
			return nil, err
		}
	}
	sidecar := admin.NewClient(flags.adminSocket())
	if c.tuner, err = tuner.NewLocal(sidecar, cmp.Or(flags.tunerState, flags.stateFile("tuning"))); err != nil {
		return nil, err
	}
	c.node = local.NewNode(sidecar, file)
	c.node.Tuning = c.tuner.Tuning
	c.node.Store.OnExport(c.tuner.Observe)
	if c.port, err = dashboard.ListenOnLoopback(flags.port); err != nil {
		return nil, fmt.Errorf("cannot serve the dashboard: %w; choose another --dashboard-port", err)
	}
	return c, nil
}

// start runs them until ctx ends, and says what a person should know of them.
func (c *companions) start(ctx context.Context) (string, error) {
	restoring, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	restored, err := c.node.Restore(restoring, c.flags.given("--policy") != "")
	if err != nil {
		return "", err
	}
	routes := c.node.Handler()
	c.run(func() error { c.node.Run(ctx, c.complain); return nil })
	c.run(func() error { c.tuner.Run(ctx); return nil })
	c.run(func() error { return dashboard.Serve(ctx, c.port, c.port.Guard(routes, web.Handler())) })
	if socket, err := listenForCLI(dashboardSocket(c.flags.adminSocket())); err != nil {
		c.complain(fmt.Errorf("other commands will not find the dashboard: %w", err))
	} else {
		c.run(func() error { return dashboard.Serve(ctx, socket, withTunerRoute(routes, c.tuner)) })
	}

	news := "The dashboard:\n\n  " + c.port.URL() + "\n\n"
	if c.flags.demo {
		c.run(func() error { return runSamples(ctx, c.python, c.flags.socket(), c.stderr) })
		news += "Sample workloads are starting, and show there within ten seconds.\n"
	}
	if restored > 0 {
		news += fmt.Sprintf("Edited policies are in force again, from %s.\n", c.policyStore)
	}
	return news, nil
}

func (c *companions) run(task func() error) {
	c.tasks.Go(func() {
		if err := task(); err != nil {
			fmt.Fprintln(c.stderr, "memlane:", err)
		}
	})
}

func (c *companions) complain(err error) {
	// The sidecar is stopping, and then so does this command.
	if !errors.Is(err, admin.ErrNoSidecar) {
		c.complaining.Do(func() { fmt.Fprintln(c.stderr, "memlane:", err) })
	}
}

// wait returns once they have all followed their context's end.
func (c *companions) wait() {
	c.tasks.Wait()
	_ = c.port.Close() // Serving closes it too.
}
