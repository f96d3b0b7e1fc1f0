package cli

import "github.com/spf13/cobra"

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure memlane on this machine, or in a cluster",
		// Without these two, cobra answers a mistyped benchmark with help and a zero status.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBenchDashboardCommand(), newBenchRunCommand(), newBenchReportCommand(), newBenchCompareCommand())
	cmd.AddCommand(delegate("engine", "Time each copy engine on this machine, beside memcpy", func(cmd *cobra.Command, args []string) error {
		program, err := findProgram("memlane-bench-engine")
		if err != nil {
			return err
		}
		return runProgram(cmd, program, args...)
	}))
	for _, benchmark := range pythonBenchmarks {
		cmd.AddCommand(delegate(benchmark.name, benchmark.short, benchmark.run))
	}
	return cmd
}

// delegate makes a command whose flags, --help among them, another program reads.
func delegate(use, short string, run func(*cobra.Command, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, DisableFlagParsing: true, RunE: run}
}
