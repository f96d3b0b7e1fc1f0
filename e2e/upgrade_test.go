//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/e2e/harness"
	"memlane.io/memlane/operator/api/v1alpha1"
)

func TestHelmUpgradeReplacesACRDAndKeepsItsPolicies(t *testing.T) {
	c := harness.Exclusive(t)
	ns := c.Namespace()
	before, err := createPolicy(t, c, ns, "stored", "mode: pipelined")
	c.Must(err)

	// Another release of the chart, whose CRD lacks that mode.
	current, other := c.Path("charts/memlane"), t.TempDir()
	c.Must(os.CopyFS(other, os.DirFS(current)))
	crd := other + "/templates/crds/memlane.io_offloadpolicies.yaml"
	text, err := os.ReadFile(crd)
	c.Must(err)
	c.Must(os.WriteFile(crd, []byte(strings.Replace(string(text), "- pipelined\n", "- retired\n", 1)), 0o600))

	upgrade := func(chart string, hasMode bool) {
		c.Run("helm", "upgrade", harness.Release, chart, "--namespace", harness.System, "--reuse-values")
		c.Eventually("the CRD of "+chart, func() error {
			_, err := createPolicy(t, c, ns, "new", "mode: pipelined", client.DryRunAll)
			return harness.Expect((err == nil) == hasMode, "a new policy gave %v", err)
		})
	}
	upgrade(other, false)
	upgrade(current, true)

	var after v1alpha1.OffloadPolicy
	c.Must(c.Get(t.Context(), client.ObjectKeyFromObject(&before), &after))
	if after.UID != before.UID || after.Spec.Mode != "pipelined" {
		t.Errorf("the stored policy went from %+v to %+v", before, after)
	}
}
