package cli

import (
	"fmt"
	"strings"

	"memlane.io/memlane/operator/api/admin"
)

// checkTelemetry gives no result for a sidecar that was not asked to export.
func checkTelemetry(status *admin.Status) []checkResult {
	var results []checkResult
	warn := func(problem string) {
		// The sidecar ends each of these with its remedy.
		at := strings.LastIndex(problem, "; ")
		if at < 0 {
			results = append(results, found(warned, problem, "")...)
			return
		}
		results = append(results, found(warned, problem[:at], problem[at+2:])...)
	}
	telemetry := status.Telemetry
	switch export := telemetry.Export; {
	case export == nil:
	case export.State == admin.ExportStateFailing:
		warn(valueOf(export.Problem))
	case export.State == admin.ExportStateWaiting:
		results = found(passed, "the first export to "+export.Endpoint+" is still to come", "")
	default:
		results = found(passed, fmt.Sprintf("%s has taken %s", export.Endpoint, count(export.Exports, "export")), "")
	}
	for _, warning := range telemetry.Warnings {
		warn(warning)
	}
	if len(telemetry.Overflowing) > 0 {
		warn("some series of " + list(telemetry.Overflowing) + " are summed as overflow; keep ids out of operation names")
	}
	return results
}
