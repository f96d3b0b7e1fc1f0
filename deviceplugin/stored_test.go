package deviceplugin

import (
	"testing"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/stored"
)

func TestTheFirstFormatsOfTheQueuesAndTheReportAreStillRead(t *testing.T) {
	stored.CheckFile(t, "testdata/queues.v1.json", memoryVersion, new([]queue))
	stored.CheckFile(t, "testdata/report.v1.json", report.Version, new(report.Report))
}
