package cli

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"
)

// pythonBenchmark is one in the Python package under bench/ that needs little from this program but its start.
type pythonBenchmark struct {
	name, short string
	// programFlag, if not empty, passes on the path that findProgram gives.
	programFlag string
	findProgram func() (string, error)
}

var pythonBenchmarks = []pythonBenchmark{
	{name: "bulk", short: "Time bulk memory operations, streaming delivery and the preload library"},
	{name: "chain", short: "Time chains of small calls, at each window and with each optimisation off"},
	{name: "clients", short: "Time one server under 1 to 200 client processes, and count what each client costs"},
	{
		name: "gateway", short: "Time calls through Envoy, beside gRPC with TLS",
		programFlag: "--nodes-program", findProgram: func() (string, error) { return findProgram("memlane-bench-gateway") },
	},
	{name: "ipc", short: "Time calls between two processes, beside gRPC, iceoryx2 and /dev/shm"},
	{name: "neighbours", short: "Time one tenant's calls while another floods, stalls or hoards"},
	{name: "prefetch", short: "Time a query with and without prefetching into fast memory"},
	{name: "telemetry", short: "Time calls with telemetry off, exported, and exported to a dead collector"},
	{
		name: "tuner", short: "Have the tuner find the best settings for real traffic, beside an exhaustive search",
		programFlag: "--cli", findProgram: os.Executable,
	},
}

func (b pythonBenchmark) run(cmd *cobra.Command, args []string) error {
	if b.programFlag != "" {
		program, err := b.findProgram()
		if err != nil {
			return err
		}
		args = append([]string{b.programFlag, program}, args...)
	}
	python, err := findBenchPython(cmd)
	if err != nil {
		return err
	}
	return supervise(python.command(b.name, args...))
}

// benchPython is an interpreter that has the package under bench/.
type benchPython struct {
	cmd  *cobra.Command
	path string
}

func findBenchPython(cmd *cobra.Command) (benchPython, error) {
	python, err := findPython()
	if err == nil && exec.CommandContext(cmd.Context(), python, "-c", "import memlane, memlane_bench").Run() != nil {
		err = fmt.Errorf("%s cannot import the SDK and the benchmarks; "+
			"run `make build` in memlane's source folder, and use its bin/memlane", python)
	}
	return benchPython{cmd, python}, err
}

func (p benchPython) command(name string, args ...string) *exec.Cmd {
	return childOf(p.cmd, p.path, append([]string{"-m", "memlane_bench", name}, args...)...)
}

// withOwnFlags is delegate for a command that has flags of its own too. run gets the other arguments.
func withOwnFlags(use, short string, run func(benchPython, []string) error) *cobra.Command {
	return delegate(use, short, func(cmd *cobra.Command, args []string) error {
		own, others := splitArguments(cmd.Flags(), args)
		if err := cmd.Flags().Parse(own); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		python, err := findBenchPython(cmd)
		if err != nil {
			return err
		}
		if help := cmd.Flags().Lookup("help"); help.Changed {
			help.Hidden = true
			err := supervise(python.command(cmd.Name(), "--help"))
			fmt.Fprintf(cmd.OutOrStdout(), "\n%s\n%s", cmd.Long, cmd.Flags().FlagUsages())
			return err
		}
		return run(python, others)
	})
}
