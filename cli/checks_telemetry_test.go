package cli

import (
	"slices"
	"testing"

	"memlane.io/memlane/operator/api/admin"
)

func TestAFailingExportIsAWarningWithItsRemedy(t *testing.T) {
	if results := checkTelemetry(&admin.Status{}); len(results) > 0 {
		t.Errorf("a sidecar that exports nothing gave %v", results)
	}
	problem := "cannot export to http://c: it said no; twice; check the collector"
	got := checkTelemetry(&admin.Status{Telemetry: admin.TelemetryStatus{
		Export: &admin.ExportStatus{State: admin.ExportStateFailing, Problem: &problem},
	}})
	if want := found(warned, "cannot export to http://c: it said no; twice", "check the collector"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
