package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/admin"
)

func newCalibrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calibrate",
		Short: "Measure what copies cost on this node, and show the fit",
		Long: `Fits time = fixed cost + bytes x cost per byte to each way of copying, in about two seconds.
A running sidecar puts the result in force for every process at once. Without one, the result is
stored for the next start. Run it while the node is quiet.`,
		Example: `  memlane calibrate
  memlane calibrate --samples`,
		Args: cobra.NoArgs,
	}
	sidecar, output := addTargetFlags(cmd), addOutputFlag(cmd)
	samples := cmd.Flags().Bool("samples", false, "also list each measurement beside the fit's prediction")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), patience)
		defer cancel()
		ending := "It is now in force for every process."
		answer, err := sidecar.client().Calibrate(ctx)
		if errors.Is(err, admin.ErrNoSidecar) && !sidecar.isNamed() {
			ending = "No sidecar is running; the next one starts with this result."
			answer, err = calibrateAlone(cmd)
		}
		if err != nil {
			return err
		}
		if *output == outputJSON {
			return writeJSON(cmd.OutOrStdout(), answer.JSON)
		}
		var r report
		describeFits(&r, &answer.Value)
		if *samples {
			describeSamples(&r, answer.Value.Paths)
		}
		r.row(fmt.Sprintf("Measured in %d ms. %s", answer.Value.ElapsedMs, ending))
		return r.print(cmd.OutOrStdout())
	}
	return cmd
}

func calibrateAlone(cmd *cobra.Command) (answer admin.Response[admin.Calibration], err error) {
	program, err := findProgram(sidecarProgram)
	if err != nil {
		return answer, err
	}
	var printed bytes.Buffer
	child := exec.CommandContext(cmd.Context(), program, "calibrate")
	child.Stdout, child.Stderr = &printed, cmd.ErrOrStderr()
	if err := supervise(child); err != nil {
		return answer, err
	}
	answer.JSON = printed.Bytes()
	err = json.Unmarshal(answer.JSON, &answer.Value)
	return answer, err
}

func describeFits(r *report, calibration *admin.Calibration) {
	r.row("ENGINE", "PATH", "FIXED COST", "RATE", "FIT ERROR", "OFFLOADS FROM")
	for _, fit := range calibration.Paths {
		rate, threshold := "-", "-"
		if fit.Engine == admin.EngineKindDSAModel || fit.Engine == admin.EngineKindGPUModel {
			rate = "simulated"
		} else if fit.NsPerByte > 0 {
			rate = fmt.Sprintf("%.1f GB/s", 1/fit.NsPerByte)
		}
		if fit.ThresholdBytes > 0 {
			threshold = size(fit.ThresholdBytes)
		}
		r.row(fit.Engine, fit.Path, nanoseconds(fit.FixedNs), rate, fmt.Sprintf("%.1f%%", 100*fit.FitError), threshold)
	}
	r.endParagraph()
	r.row("Cache crossover", size(calibration.CacheCrossoverBytes)+" (larger copies bypass the cache)")
	r.row("Sleep overshoot", nanoseconds(float64(calibration.SleepOvershootNs)))
	r.endParagraph()
}

func describeSamples(r *report, fits []admin.PathFit) {
	r.row("ENGINE", "PATH", "SIZE", "MEASURED", "PREDICTED")
	for _, fit := range fits {
		for _, sample := range fit.Samples {
			predicted := fit.FixedNs + fit.NsPerByte*float64(sample.Bytes)
			r.row(fit.Engine, fit.Path, size(sample.Bytes), nanoseconds(sample.Ns), nanoseconds(predicted))
		}
	}
	r.endParagraph()
}

func nanoseconds(ns float64) string {
	switch {
	case ns < 1e3:
		return fmt.Sprintf("%.0f ns", ns)
	case ns < 1e6:
		return fmt.Sprintf("%.1f µs", ns/1e3)
	default:
		return fmt.Sprintf("%.2f ms", ns/1e6)
	}
}
