package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARefusedPolicyKeepsItsSuggestion(t *testing.T) {
	file := filepath.Join(useBuiltSidecar(t), "policy.yaml")
	if err := os.WriteFile(file, []byte("allow: [{namspace: ingest}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	startUp(t, quickSidecar...)
	output, status := execute(t, "policy", "set", "default", "-f", file)
	if status != 1 || !strings.Contains(output, "did you mean") || strings.Contains(output, "column") {
		t.Errorf("status %d: %s", status, output)
	}
}
