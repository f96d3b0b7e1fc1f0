package cli

import (
	"strings"
	"testing"
)

func TestTheChartsOwnValuesPassTheirCheck(t *testing.T) {
	if output, status := execute(t, "check", "--values", "../charts/memlane/values.yaml", "--values", "../charts/memlane/values-dsa.yaml"); status != 0 {
		t.Error(output)
	}
}

func TestAMistakeInTheChartsValuesIsFoundWithItsLine(t *testing.T) {
	const fine = "1 ok"
	for file, want := range map[string]string{
		"\ufeff# why\r\ngateway: {enabled: off}\r\n---\r\nnode: {pool: {size: 8 GiB}}":                          fine,
		"node: &n {slots: 5.0, resources: {agent: {limits: null}}}\nnodeGroups:\n  a: {<<: *n, nodeLabel: a=b}": fine,
		"node:\n  pol: {size: 1Gi}":                      "line 2: the chart has no key node.pol (did you mean pool?)",
		"nodeGroups:\n  large:\n    slot: 5":             "line 3: the chart has no key nodeGroups.large.slot (did you mean slots?)",
		"dashboard:\n  viewers:\n    - {kind: group}":    `line 3: dashboard.viewers[].kind cannot be "group" (did you mean Group?)`,
		"node: {slots: 5}\nimage: {tag: a}\nnode: {}":    "line 3: node is repeated, so Helm would ignore the one at line 1",
		"gateway:\n  enabled:\n":                         "line 2: gateway.enabled is blank",
		"node: {}\n---\ngateway: {enabled: \"false\"}\n": "true or false without quotes",
		"node:\n  slots: '50'":                           "line 2: node.slots is of the type string",
		"node:\n\tslots: 5":                              "line 2",
		"slots":                                          "line 1: the file is of the type string",
	} {
		output, status := execute(t, "check", "--values", writeTestFile(t, t.TempDir(), "values.yaml", file))
		if !strings.Contains(output, want) || (status == 0) != (want == fine) {
			t.Errorf("%q: want %q, and got status %d and\n%s", file, want, status, output)
		}
	}
}
