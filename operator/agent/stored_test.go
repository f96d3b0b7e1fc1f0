package agent

import (
	"testing"

	"memlane.io/memlane/operator/api/stored"
)

func TestTheFirstFormatOfTheViewIsStillRead(t *testing.T) {
	stored.CheckFile(t, "testdata/view.v1.json", viewVersion, new(knowledge))
}
