package deviceplugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/admin"
)

// Longer than the driver's own deadlines, so that it can say what went wrong.
const probePatience = 15 * time.Second

// prober proves queues with the driver that pods use: sysfs can show a perfect queue that cannot work.
type prober struct {
	config *Config
	// The queues whose last probe has not exited. Closing a sick queue can block for ever.
	running sync.Map
}

// probe opens a queue and sends it a no-op. It returns nil if the queue works.
func (p *prober) probe(ctx context.Context, queue string) *report.Problem {
	status, err := p.run(ctx, queue)
	if err != nil {
		return &report.Problem{
			Code:   "probe-failed",
			Reason: fmt.Sprintf("cannot test the queue with %s: %v", p.config.Sidecar, err),
			Remedy: "look for idxd and DMAR lines in the kernel log, and run `memlane check dsa` on the node",
		}
	}
	problem := status.Problem
	if len(status.Queues) == 1 {
		problem = status.Queues[0].Problem
	}
	switch {
	case problem == nil, problem.Code == "in-use", problem.Code == "full":
		// It works, or pods are using it.
		return nil
	case problem.Code == "no-node":
		// The driver's remedy is for a pod.
		problem.Remedy = "the node's /dev/dsa lacks the queue: mount devtmpfs on /dev, or enable the queue again"
	}
	return problem
}

func (p *prober) run(ctx context.Context, queue string) (admin.DSAStatus, error) {
	var status admin.DSAStatus
	if _, stuck := p.running.LoadOrStore(queue, true); stuck {
		return status, errors.New("the last test has not ended")
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	command := exec.CommandContext(ctx, p.config.Sidecar, "probe-dsa", "--log", "off")
	command.Env = os.Environ()
	for name, value := range p.config.engineEnv() {
		command.Env = append(command.Env, name+"="+value)
	}
	command.Env = append(command.Env, "MEMLANE_DSA_DEV="+p.config.Dev, "MEMLANE_DSA_QUEUES="+queue)
	var output, complaint bytes.Buffer
	command.Stdout, command.Stderr = &output, &complaint

	ended := make(chan error, 1)
	go func() {
		err := command.Run()
		p.running.Delete(queue)
		ended <- err
	}()
	select {
	case <-ctx.Done():
		return status, fmt.Errorf("it did not end within %s", probePatience)
	case err := <-ended:
		if err != nil {
			return status, fmt.Errorf("%w %s", err, bytes.TrimSpace(complaint.Bytes()))
		}
	}
	err := json.Unmarshal(output.Bytes(), &status)
	return status, err
}
