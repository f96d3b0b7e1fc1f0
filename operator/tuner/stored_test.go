package tuner

import (
	"testing"

	"memlane.io/memlane/operator/api/stored"
)

func TestTheFirstFormatOfTheStateIsStillRead(t *testing.T) {
	stored.CheckFile(t, "testdata/tuning.v1.json", stateVersion, new([]Record))
}
