package cli

import "github.com/spf13/cobra"

func newBenchChainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "chain",
		Short: "Time chains of small calls, at each window and with each optimisation off",
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runPythonBenchmark(cmd, "chain", args)
		},
	}
}
