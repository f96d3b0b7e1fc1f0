// Package cli is the memlane command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// exitError ends the command with a status, when the reason has been printed already.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Run runs the command line in args and returns its exit status.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(adaptToKubectl(root, args))
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	var status exitError
	if errors.As(err, &status) {
		return int(status)
	}
	root.PrintErrln("memlane:", err)
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "memlane",
		Short:         "Large calls between processes, through shared memory",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(newBenchCommand())
	root.AddCommand(newCalibrateCommand())
	root.AddCommand(newCallCommand())
	root.AddCommand(newCheckCommand())
	root.AddCommand(newDashboardCommand())
	root.AddCommand(newPolicyCommand())
	root.AddCommand(newStatusCommand())
	root.AddCommand(newTopCommand())
	root.AddCommand(newTuneCommand())
	root.AddCommand(newUpCommand())
	root.AddCommand(newVersionCommand())
	return root
}
