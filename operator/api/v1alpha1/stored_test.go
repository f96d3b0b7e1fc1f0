package v1alpha1

import (
	"testing"

	"memlane.io/memlane/operator/api/stored"
)

func TestStoredResourcesAreStillRead(t *testing.T) {
	for file, resource := range map[string]any{
		"testdata/offloadpolicy.json": new(OffloadPolicy),
		"testdata/offloadnode.json":   new(OffloadNode),
	} {
		load(t, "operator/api/v1alpha1/"+file, resource)
		stored.Check(t, file, resource)
	}
}
