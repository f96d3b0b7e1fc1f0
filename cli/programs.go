package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// besideCLI finds a program by its path from the directory that holds this one.
func besideCLI(relative string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(filepath.Dir(self), relative))
}

// findProgram finds another of memlane's programs: beside this one, or else on PATH.
func findProgram(name string) (string, error) {
	if path, err := besideCLI(name); err == nil {
		return path, nil
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s is neither beside memlane nor on PATH; `make build` puts both in bin/", name)
}

// findPython finds the interpreter of the .venv that `make build` makes, or else python3 on PATH.
func findPython() (string, error) {
	if path, err := besideCLI("../.venv/bin/python"); err == nil {
		return path, nil
	}
	if path, err := exec.LookPath("python3"); err == nil {
		return path, nil
	}
	return "", errors.New("there is no .venv beside bin/ and no python3 on PATH; run `make build`")
}

// runProgram runs a program in the command's place: its streams, signals and status pass through.
func runProgram(cmd *cobra.Command, path string, args ...string) error {
	return supervise(childOf(cmd, path, args...))
}

// childOf prepares a program that has the command's streams.
func childOf(cmd *cobra.Command, path string, args ...string) *exec.Cmd {
	child := exec.CommandContext(cmd.Context(), path, args...)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	return child
}

// supervise runs child to its end, passing on any signal to stop.
func supervise(child *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer close(signals)
	defer signal.Stop(signals)

	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	if err := child.Start(); err != nil {
		return err
	}
	go func() {
		for received := range signals {
			_ = child.Process.Signal(received) // It fails only if the child has ended.
		}
	}()

	err := child.Wait()
	var exit *exec.ExitError
	if !errors.As(err, &exit) {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return fmt.Errorf("%s was ended by a signal: %s", filepath.Base(child.Path), status.Signal())
	}
	return exitError(exit.ExitCode())
}

// splitArguments parts a command's own flags, with their values, from those of the program that it runs.
func splitArguments(flags *pflag.FlagSet, args []string) (own, others []string) {
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return own, append(others, args[i:]...)
		}
		long, isLong := strings.CutPrefix(args[i], "--")
		name, _, hasValue := strings.Cut(long, "=")
		flag := flags.Lookup(name)
		if !isLong {
			flag = nil
			if len(args[i]) > 1 && args[i][0] == '-' {
				flag, hasValue = flags.ShorthandLookup(args[i][1:2]), len(args[i]) > 2
			}
		}
		if flag == nil {
			others = append(others, args[i])
			continue
		}
		own = append(own, args[i])
		if flag.NoOptDefVal == "" && !hasValue && i+1 < len(args) {
			i++
			own = append(own, args[i])
		}
	}
	return own, others
}
