package cli

import (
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
		Use:   "up [sidecar flags]",
		Short: "Run a sidecar for this user, until Ctrl-C",
		Example: `  memlane up
  memlane up --memory 2Gi --policy policy.yaml`,
		// The flags are the sidecar's, which checks and describes them.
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
	if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		fmt.Fprintf(cmd.OutOrStdout(), "%s. Examples:\n%s\n\nFlags go to the sidecar:\n\n", cmd.Short, cmd.Example)
		return runProgram(cmd, program, "--help")
	}
	if !slices.Contains(args, "--exit-with-stdin") {
		args = append(args, "--exit-with-stdin")
	}
	child := exec.CommandContext(cmd.Context(), program, args...)
	child.Stdout, child.Stderr = &greeter{out: cmd.OutOrStdout()}, cmd.ErrOrStderr()
	// However this process ends, the pipe closes and the sidecar follows.
	if _, err := child.StdinPipe(); err != nil {
		return err
	}
	return supervise(child)
}

// greeter turns the sidecar's line "ready SOCKET" into directions for connecting.
type greeter struct {
	out     io.Writer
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
		line = directions(strings.TrimSuffix(socket, "\n"))
	}
	_, err := io.WriteString(g.out, line)
	return len(text), err
}

func directions(socket string) string {
	how := "This user's programs find it by themselves. Anywhere else"
	if socket != admin.DefaultSocket() {
		how = "To point programs and this CLI at it"
	}
	if absolute, err := filepath.Abs(socket); err == nil {
		socket = absolute
	}
	quoted := "'" + strings.ReplaceAll(socket, "'", `'\''`) + "'"
	return fmt.Sprintf("memlane is up. %s:\n\n  export MEMLANE_SOCKET=%s\n\n`memlane status` shows what it is doing, and Ctrl-C stops it.\n", how, quoted)
}
