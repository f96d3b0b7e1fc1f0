package cli

import "github.com/spf13/cobra"

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure memlane on this machine",
		// Without these two, cobra answers a mistyped benchmark with help and a zero status.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBenchDashboardCommand(), newBenchEngineCommand(), newBenchGatewayCommand(), newBenchTunerCommand())
	for name := range pythonBenchmarks {
		cmd.AddCommand(newPythonBenchmarkCommand(name))
	}
	return cmd
}
