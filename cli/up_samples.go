package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

const samplesModule = "memlane._samples"

func findSamplesPython(ctx context.Context) (string, error) {
	python, err := findPython()
	if err != nil {
		return "", err
	}
	if output, err := exec.CommandContext(ctx, python, "-c", "import "+samplesModule).CombinedOutput(); err != nil {
		traceback := strings.TrimSpace(string(output))
		return "", fmt.Errorf("--demo needs the Python SDK, which %s cannot import (%s); run `make build`, or `pip install .`, in memlane's source folder",
			python, cmp.Or(traceback[strings.LastIndexByte(traceback, '\n')+1:], err.Error()))
	}
	return python, nil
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
