package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newCheckDSACommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dsa",
		Short: "Test this node's DSA queues, and print a report to paste into a bug",
		Long: `Opens each DSA queue that this process may use, tests it, and runs the conformance
suite by each way of submitting. It needs no running sidecar, and fails if no queue is
usable or a check fails.

A dedicated queue is tested only if MEMLANE_DSA_QUEUES names it and nothing else holds it.`,
		Example: `  memlane check dsa
  MEMLANE_DSA_QUEUES=wq0.1 memlane check dsa
  memlane check dsa --model -o json`,
		Args: cobra.NoArgs,
	}
	format := addOutputFlag(cmd)
	model := cmd.Flags().Bool("model", false, "test the driver against the device model, not hardware")
	seed := cmd.Flags().Uint64("seed", 1, "seed of the random operations")
	operations := cmd.Flags().Uint("operations", 10_000, "random operations for each way of submitting")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sidecar, err := findProgram(sidecarProgram)
		if err != nil {
			return err
		}
		args := []string{"check-dsa", fmt.Sprint("--seed=", *seed), fmt.Sprint("--operations=", *operations)}
		if *model {
			args = append(args, "--model")
		}
		if *format == outputJSON {
			args = append(args, "--json")
		}
		return runProgram(cmd, sidecar, args...)
	}
	return cmd
}
