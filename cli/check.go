package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

type checkReport struct {
	Passed bool          `json:"passed"`
	Checks []checkResult `json:"checks"`
}

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [POD]",
		Short: "Find what keeps memlane from working at its best, and how to fix it",
		Long: `Checks the local sidecar, a cluster's installation or one pod, and gives a remedy for each finding.
The exit status is 1 if a check fails. A warning means that calls work, but could work better.`,
		Example: `  memlane check
  memlane check --values values.yaml       # mistakes in the chart's values
  memlane check --pre -n memlane-system    # before helm install
  memlane check --cluster -o json          # after it
  memlane check -n vision camera-7d4b9-x2  # why is this pod not using memlane?`,
		Args: cobra.MaximumNArgs(1),
	}
	sidecar, where, output := addTargetFlags(cmd), addPlaceFlags(cmd), addOutputFlag(cmd)
	pre := cmd.Flags().Bool("pre", false, "check that memlane can be installed, in the namespace that -n gives")
	values := cmd.Flags().StringArray("values", nil, "check only this `file` of the chart's values, which needs no cluster")
	cmd.MarkFlagsMutuallyExclusive("pre", "values")
	cmd.ValidArgsFunction = where.completeFirst(podKind, cobra.NoFileCompletions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *pre && len(args) > 0 {
			return errors.New("--pre checks a cluster, not a pod; give one of them")
		}
		if len(*values) > 0 {
			if len(args) > 0 {
				return errors.New("--values checks files, not a pod; give --values before each file")
			}
			return conclude(cmd, checkValuesFiles(*values), *output)
		}
		c, err := where.choose(len(args) > 0)
		if err != nil {
			return err
		}
		var results []checkResult
		switch ctx := cmd.Context(); {
		case c == nil:
			results = checkSidecar(ctx, sidecar)
		case *pre:
			results = runClusterChecks(ctx, c, beforeInstallChecks)
		case len(args) == 0:
			results = runClusterChecks(ctx, c, afterInstallChecks)
		default:
			results = runClusterChecks(ctx, &podInquiry{cluster: c, name: args[0]}, podChecks)
		}
		return conclude(cmd, results, *output)
	}
	cmd.AddCommand(newCheckDSACommand())
	return cmd
}

func conclude(cmd *cobra.Command, results []checkResult, format outputFormat) error {
	findings := checkReport{Passed: !anyFailed(results), Checks: results}
	if err := findings.write(cmd.OutOrStdout(), format); err != nil || findings.Passed {
		return err
	}
	return exitError(1)
}

func checkSidecar(ctx context.Context, sidecar *target) []checkResult {
	var results []checkResult
	if status, err := sidecar.status(ctx); err != nil {
		results = foundIn(failed, err.Error())
	} else {
		results = append(found(passed, "running at "+status.Value.Socket, ""), runChecks(&status.Value)...)
	}
	results[0].Name = "sidecar"
	return results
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
