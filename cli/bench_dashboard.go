package cli

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	bench "memlane.io/memlane/bench/dashboard"
	"memlane.io/memlane/operator/telemetry"
)

// benchRow is a figure, in the JSON that the Python benchmarks print.
type benchRow struct {
	Name   string       `json:"name"`
	Figure float64      `json:"figure"`
	Unit   string       `json:"unit"`
	Target *benchTarget `json:"target"`
	Met    *bool        `json:"met"`
}

type benchTarget struct {
	// Comparison is "under" or "at least".
	Comparison string  `json:"comparison"`
	Bound      float64 `json:"bound"`
}

func (r benchRow) against(comparison string, bound float64) benchRow {
	met := (r.Figure < bound) == (comparison == "under")
	r.Target, r.Met = &benchTarget{comparison, bound}, &met
	return r
}

func newBenchDashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Measure the operator's memory and the overview's time in a large simulated cluster",
		Args:  cobra.NoArgs,
	}
	scale := cmd.Flags().Float64("scale", 1, "the share of 1,000 nodes and 10,000 workloads to simulate; targets are stated for 1")
	duration := cmd.Flags().Duration("duration", time.Minute, "how long the nodes report; at least three times each")
	check, output := cmd.Flags().Bool("check", false, "fail if a target is missed"), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !(*scale >= 0.002 && *scale <= 16) {
			return errors.New("--scale must be from 0.002 to 16")
		} else if *duration <= 0 || *duration > time.Hour {
			return errors.New("--duration must be up to 1h")
		}
		program, err := findProgram("memlane-operator")
		if err != nil {
			return err
		}
		size := bench.Scale{Nodes: int(1000 * *scale), Workloads: int(10_000 * *scale)}
		interval := telemetry.Interval(size.Nodes)
		size.Rounds = max(int(*duration/interval), bench.FewestRounds)
		result, err := bench.Run(cmd.Context(), program, size)
		if err != nil {
			return err
		}
		rows, missed := dashboardRows(result), 0
		var r report
		r.row(fmt.Sprintf("%d nodes with %d workloads, each node reporting %d times %s apart, on %s", size.Nodes, size.Workloads, size.Rounds, interval, count(runtime.NumCPU(), "core")))
		r.endParagraph()
		for _, row := range rows {
			target := "-"
			if row.Target != nil {
				verdict := "met"
				if !*row.Met {
					verdict, missed = "MISSED", missed+1
				}
				target = fmt.Sprintf("%s %g: %s", row.Target.Comparison, row.Target.Bound, verdict)
			}
			r.row(row.Name, fmt.Sprintf("%.4g %s", row.Figure, row.Unit), target)
		}
		if *output == outputJSON {
			err = writeJSON(cmd.OutOrStdout(), map[string]any{
				"version": 1, "benchmark": "dashboard", "scale": *scale, "machine": map[string]int{"cores": runtime.NumCPU()}, "rows": rows, "notes": []string{},
			})
		} else {
			err = r.print(cmd.OutOrStdout())
		}
		if err == nil && *check && missed > 0 {
			err = errors.New("missed " + count(missed, "target"))
		}
		return err
	}
	return cmd
}

func dashboardRows(result bench.Result) []benchRow {
	return []benchRow{
		benchRow{Name: "operator's peak memory", Figure: result.PeakMemoryBytes / (1 << 20), Unit: "MiB"}.against("under", 1024),
		benchRow{Name: "overview, slowest", Figure: result.SlowestOverview.Seconds() * 1000, Unit: "ms"}.against("under", 1000),
		{Name: "overview, median", Figure: result.MedianOverview.Seconds() * 1000, Unit: "ms"},
		{Name: "operator's CPU", Figure: result.Cores, Unit: "cores"},
		{Name: "one export, uncompressed", Figure: float64(result.ExportBytes) / 1024, Unit: "KiB"},
		// An operator that shed its load would meet the other targets too.
		benchRow{Name: "exports accepted", Figure: 100 * result.Accepted, Unit: "%"}.against("at least", 100),
		benchRow{Name: "workloads in the overview", Figure: 100 * result.Shown, Unit: "%"}.against("at least", 100),
		benchRow{Name: "error of the overview's call rate", Figure: 100 * max(result.Rate-1, 1-result.Rate), Unit: "%"}.against("under", 1),
	}
}
