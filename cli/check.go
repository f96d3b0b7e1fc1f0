package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

type checkReport struct {
	Passed bool          `json:"passed"`
	Checks []checkResult `json:"checks"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Find what keeps memlane from working at its best, and how to fix it",
		Long: `Checks the local sidecar, its memory and its engines, and gives a remedy for each finding.
The exit status is 1 if a check fails. A warning means that calls work, but could work better.`,
		Example: `  memlane check
  memlane check -o json`,
		Args: cobra.NoArgs,
	}
	sidecar, output := addTargetFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var results []checkResult
		if status, err := sidecar.status(cmd.Context()); err != nil {
			detail, remedy, _ := strings.Cut(err.Error(), "; ")
			results = found(failed, detail, remedy)
		} else {
			results = append(found(passed, "running at "+status.Value.Socket, ""), runChecks(&status.Value)...)
		}
		results[0].Name = "sidecar"
		hasFailed := func(result checkResult) bool { return result.Outcome == failed }
		findings := checkReport{Passed: !slices.ContainsFunc(results, hasFailed), Checks: results}
		if err := findings.write(cmd.OutOrStdout(), *output); err != nil || findings.Passed {
			return err
		}
		return exitError(1)
	}
	cmd.AddCommand(newCheckDSACommand())
	return cmd
}

func (c checkReport) write(w io.Writer, format outputFormat) error {
	if format == outputJSON {
		return writeJSON(w, c)
	}
	var r report
	totals := map[outcome]int{}
	for _, result := range c.Checks {
		totals[result.Outcome]++
		r.row(result.Outcome, result.Name, result.Detail)
		if result.Remedy != "" {
			r.row("", "", "remedy: "+result.Remedy)
		}
	}
	r.endParagraph()
	r.row(fmt.Sprintf("%d ok, %s, %d failed", totals[passed], count(totals[warned], "warning"), totals[failed]))
	return r.print(w)
}
