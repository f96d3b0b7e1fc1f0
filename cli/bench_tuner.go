package cli

import (
	"os"

	"github.com/spf13/cobra"
)

func newBenchTunerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "tuner",
		Short: "Have the tuner find the best settings for real traffic, beside an exhaustive search",
		// The benchmark reads its own flags, --help among them.
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			return runPythonBenchmark(cmd, "tuner", append([]string{"--cli", self}, args...))
		},
	}
}
