package cli

import "github.com/spf13/cobra"

func newBenchEngineCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "engine",
		Short: "Time each copy engine on this machine, beside memcpy",
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			program, err := findProgram("memlane-bench-engine")
			if err != nil {
				return err
			}
			return runProgram(cmd, program, args...)
		},
	}
}
