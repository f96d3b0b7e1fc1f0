package cli

import "github.com/spf13/cobra"

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find what keeps memlane from working at its best, and how to fix it",
		Args:  cobra.NoArgs,
	}
	cmd.AddCommand(newCheckDSACommand())
	return cmd
}
