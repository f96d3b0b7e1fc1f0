package cli

import "github.com/spf13/cobra"

func newBenchTelemetryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "telemetry",
		Short: "Time calls with telemetry off, exported, and exported to a dead collector",
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runPythonBenchmark(cmd, "telemetry", args)
		},
	}
}
