package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

const samplesModule = "memlane._samples"

func findSamplesPython(ctx context.Context) (string, error) {
	python, err := findPython()
	if err == nil && exec.CommandContext(ctx, python, "-c", "import "+samplesModule).Run() != nil {
		err = fmt.Errorf("--demo needs the Python SDK, which %s cannot import; run `make build`, or `pip install .`, in memlane's source folder", python)
	}
	return python, err
}

// runSamples runs the sample workloads until ctx ends.
func runSamples(ctx context.Context, python, socket string, stderr io.Writer) error {
	samples := exec.CommandContext(ctx, python, "-m", samplesModule)
	samples.Env, samples.Stderr = append(os.Environ(), "MEMLANE_SOCKET="+socket), stderr
	// They end when the pipe closes, however this process ends, and never see Ctrl-C themselves.
	samples.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pipe, err := samples.StdinPipe()
	if err != nil {
		return err
	}
	samples.Cancel, samples.WaitDelay = pipe.Close, patience
	if err := samples.Run(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the sample workloads have stopped: %w", err)
	}
	return nil
}
