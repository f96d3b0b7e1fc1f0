package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/admin"
)

const sidecarProgram = "memlane-sidecar"

func newUpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "up [flags]",
		Short: "Run a sidecar, its dashboard and its tuner for this user, until Ctrl-C",
		Example: `  memlane up
  memlane up --demo
  memlane up --memory 2Gi --policy policy.yaml`,
		// Most flags are the sidecar's, which checks and describes them.
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
		RunE:                  up,
	}
}

func up(cmd *cobra.Command, args []string) error {
	program, err := findProgram(sidecarProgram)
	if err != nil {
		return err
	}
	flags, err := readUpFlags(args)
	if err != nil {
		return err
	}
	if args = flags.sidecar; slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		help, err := exec.CommandContext(cmd.Context(), program, "--help").Output()
		// The sidecar's own commands, which come first, are not this one's.
		_, options, _ := strings.Cut(string(help), "\nOptions:\n")
		fmt.Fprintf(cmd.OutOrStdout(), "%s. Examples:\n%s\n\nFlags:\n%s\nOther flags go to the sidecar:\n%s", cmd.Short, cmd.Example, flags.own.FlagUsages(), options)
		return err
	}
	if !slices.Contains(args, "--exit-with-stdin") {
		args = append(args, "--exit-with-stdin")
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	companions, err := newCompanions(ctx, flags, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer companions.wait()
	defer stop()
	var failure error
	child := exec.CommandContext(ctx, program, args...)
	child.Stderr = cmd.ErrOrStderr()
	child.Stdout = &greeter{out: cmd.OutOrStdout(), greet: func(socket string) string {
		var news string
		if news, failure = companions.start(ctx); failure != nil {
			stop()
			return ""
		}
		return directions(socket, news)
	}}
	// However this process ends, the pipe closes and the sidecar follows.
	if _, err := child.StdinPipe(); err != nil {
		return err
	}
	err = supervise(child)
	return cmp.Or(failure, err)
}

// greeter turns the sidecar's line "ready SOCKET" into directions for connecting.
type greeter struct {
	out     io.Writer
	greet   func(socket string) string
	pending string
}

func (g *greeter) Write(text []byte) (int, error) {
	g.pending += string(text)
	if !strings.HasSuffix(g.pending, "\n") {
		return len(text), nil
	}
	line := g.pending
	g.pending = ""
	if socket, ok := strings.CutPrefix(line, "ready "); ok {
		line = g.greet(strings.TrimSuffix(socket, "\n"))
	}
	_, err := io.WriteString(g.out, line)
	return len(text), err
}

func directions(socket, news string) string {
	how := "This user's programs find it by themselves. Anywhere else"
	if socket != admin.DefaultSocket() {
		how = "To point programs and this CLI at it"
	}
	if absolute, err := filepath.Abs(socket); err == nil {
		socket = absolute
	}
	quoted := "'" + strings.ReplaceAll(socket, "'", `'\''`) + "'"
	return fmt.Sprintf("memlane is up. %s:\n\n  export MEMLANE_SOCKET=%s\n\n%s`memlane status` shows what it is doing, and Ctrl-C stops it.\n", how, quoted, news)
}
