package local

import (
	"testing"

	"memlane.io/memlane/operator/api/stored"
)

func TestTheFirstFormatOfThePolicyStoreIsStillRead(t *testing.T) {
	stored.CheckFile(t, "testdata/policies.v1.json", fileVersion, new([]entry))
}
