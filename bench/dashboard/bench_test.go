package dashboard

import (
	"math"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheRealOperatorShowsASmallSimulatedCluster(t *testing.T) {
	program := filepath.Join(t.TempDir(), "memlane-operator")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-ldflags=-s -w", "-o", program, "../../operator/cmd/memlane-operator").CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	result, err := Run(t.Context(), program, Scale{Nodes: 3, Workloads: 60, Rounds: FewestRounds})
	if err != nil {
		t.Fatal(err)
	}
	if result.Accepted != 1 || result.Shown != 1 || math.Abs(result.Rate-1) > 0.001 || result.PeakMemoryBytes == 0 {
		t.Errorf("%+v", result)
	}
}
