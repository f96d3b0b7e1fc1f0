package cli

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	outputText outputFormat = "text"
	outputJSON outputFormat = "json"
)

func (f *outputFormat) String() string { return string(*f) }

func (f *outputFormat) Type() string { return "text|json" }

func (f *outputFormat) Set(value string) error {
	if format := outputFormat(value); format == outputText || format == outputJSON {
		*f = format
		return nil
	}
	return errors.New("use text or json")
}

// addOutputFlag gives cmd the -o flag.
func addOutputFlag(cmd *cobra.Command) *outputFormat {
	format := outputText
	cmd.Flags().VarP(&format, "output", "o", "output format")
	return &format
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// write prints a command's result: object as JSON, or else its report.
func (f *outputFormat) write(cmd *cobra.Command, object any, r *report) error {
	if *f == outputJSON {
		return writeJSON(cmd.OutOrStdout(), object)
	}
	return r.print(cmd.OutOrStdout())
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	if !isFile {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
