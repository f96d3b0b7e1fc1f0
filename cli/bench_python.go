package cli

import (
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"
)

// pythonBenchmarks describes the benchmarks that need nothing from this program but their start.
var pythonBenchmarks = map[string]string{
	"bulk":      "Time bulk memory operations, streaming delivery and the preload library",
	"chain":     "Time chains of small calls, at each window and with each optimisation off",
	"ipc":       "Time calls between two processes, beside gRPC, iceoryx2 and /dev/shm",
	"prefetch":  "Time a query with and without prefetching into fast memory",
	"telemetry": "Time calls with telemetry off, exported, and exported to a dead collector",
}

func newPythonBenchmarkCommand(name string) *cobra.Command {
	return &cobra.Command{
		Use:   name,
		Short: pythonBenchmarks[name],
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runPythonBenchmark(cmd, name, args)
		},
	}
}

// runPythonBenchmark runs one of the benchmarks in the Python package under bench/.
func runPythonBenchmark(cmd *cobra.Command, name string, args []string) error {
	python, err := findPython()
	if err != nil {
		return err
	}
	if exec.CommandContext(cmd.Context(), python, "-c", "import memlane, memlane_bench").Run() != nil {
		return fmt.Errorf("%s cannot import the SDK and the benchmarks; "+
			"run `make build` in memlane's source folder, and use its bin/memlane", python)
	}
	return runProgram(cmd, python, append([]string{"-m", "memlane_bench", name}, args...)...)
}
