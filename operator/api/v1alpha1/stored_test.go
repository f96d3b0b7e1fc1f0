package v1alpha1

import (
	"strings"
	"testing"

	"memlane.io/memlane/operator/api/stored"
)

func TestStoredResourcesAreStillRead(t *testing.T) {
	var run BenchmarkRun
	for file, resource := range map[string]any{
		"testdata/offloadpolicy.json": new(OffloadPolicy),
		"testdata/offloadnode.json":   new(OffloadNode),
		"testdata/benchmarkrun.json":  &run,
	} {
		load(t, "operator/api/v1alpha1/"+file, resource)
		stored.Check(t, file, resource)
	}
	if results, err := run.Spec.ReadResults(); !strings.HasPrefix(string(results), `{"format": 1, "benchmark": "run"`) {
		t.Errorf("the run's results are %.40q: %v", results, err)
	}
}
