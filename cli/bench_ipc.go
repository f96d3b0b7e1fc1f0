package cli

import (
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"
)

func newBenchIPCCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ipc",
		Short: "Time calls between two processes, beside gRPC, iceoryx2 and /dev/shm",
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runPythonBenchmark(cmd, "ipc", args)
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
