package telemetry_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"memlane.io/memlane/operator/telemetry"
)

func TestEveryEngineOfTheSidecarIsCounted(t *testing.T) {
	text, err := os.ReadFile("../../sidecar/daemon/admin.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var schema struct {
		Definitions struct{ EngineKind struct{ Enum []string } } `json:"$defs"`
	}
	if err := json.Unmarshal(text, &schema); err != nil || len(schema.Definitions.EngineKind.Enum) == 0 {
		t.Fatal("the schema lists no engines:", err)
	}
	for _, engine := range schema.Definitions.EngineKind.Enum {
		if !slices.Contains(telemetry.Engines[:], engine) {
			t.Errorf("the dashboard would leave out the calls of %s", engine)
		}
	}
}
