package v1alpha1

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// schemaNode is as much of JSON Schema as the CRD and the sidecar's schema use.
type schemaNode struct {
	Ref         string `json:"$ref"`
	Description string
	Properties  map[string]schemaNode
	Items       *schemaNode
	Required    []string
	Enum        []any
	Default     any
	Rules       []struct{ Rule string } `json:"x-kubernetes-validations"`
}

func load(t *testing.T, path string, into any) {
	t.Helper()
	content, err := os.ReadFile("../../../" + path)
	if err == nil {
		err = yaml.Unmarshal(content, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

var (
	wholeRange      = regexp.MustCompile("`auto` or 1 to ([0-9]+)")
	longestDuration = regexp.MustCompile(`a duration up to (\w+)`)
)

// The end-to-end tests offer values at each limit to both the API server and the sidecar.
func TestTheCRDHasTheSidecarsFieldsChoicesAndLimits(t *testing.T) {
	var sidecar struct {
		Definitions map[string]schemaNode `json:"$defs"`
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schemaNode }
			}
		}
	}
	load(t, "sidecar/daemon/admin.schema.json", &sidecar)
	load(t, "charts/memlane/templates/crds/memlane.io_offloadpolicies.yaml", &crd)

	var limits []string
	var compare func(path string, ours, theirs schemaNode)
	compare = func(path string, ours, theirs schemaNode) {
		same := func(what string, a, b any) {
			if fmt.Sprint(a) != fmt.Sprint(b) {
				t.Errorf("%s: the CRD's %s: %v; the sidecar's: %v", path, what, a, b)
			}
		}
		limit := func(pattern *regexp.Regexp, rule string) {
			if stated := pattern.FindStringSubmatch(theirs.Description); stated != nil {
				limits = append(limits, path)
				if rule = fmt.Sprintf(rule, stated[1]); !strings.Contains(fmt.Sprint(ours.Rules), rule) {
					t.Errorf("%s: no rule says %q", path, rule)
				}
			}
		}
		limit(wholeRange, "self >= 1 && self <= %s ")
		limit(longestDuration, "<= duration('%s')")
		if name, isRef := strings.CutPrefix(theirs.Ref, "#/$defs/"); isRef {
			theirs = sidecar.Definitions[name]
		}
		// The sidecar takes false for off too, and lists its default first.
		same("choices", slices.DeleteFunc(ours.Enum, func(choice any) bool { return choice == false }), theirs.Enum)
		if len(theirs.Enum) > 0 {
			same("default", ours.Default, theirs.Enum[0])
		}
		if path == "spec.selector" {
			return
		}
		same("required fields", ours.Required, theirs.Required)
		same("fields", slices.Sorted(maps.Keys(ours.Properties)), slices.Sorted(maps.Keys(theirs.Properties)))
		for name, field := range ours.Properties {
			compare(path+"."+name, field, theirs.Properties[name])
		}
		if theirs.Items != nil {
			compare(path+"[]", *ours.Items, *theirs.Items)
		}
	}
	compare("spec", crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], sidecar.Definitions["Policy"])
	if len(limits) != 3 {
		t.Errorf("the sidecar's schema states the limits of %v, where three were expected", limits)
	}
}

func TestASpecSurvivesWhatYAMLMakesOfIt(t *testing.T) {
	var spec OffloadPolicySpec
	if err := yaml.Unmarshal([]byte("{memory: {quota: 8589934592}, offloadThreshold: auto}"), &spec); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(`{"autotune": {"mode": false}}`), &spec); err != nil {
		t.Fatal(err)
	}
	got, _ := json.Marshal(spec)
	if want := `{"offloadThreshold":"auto","memory":{"quota":"8589934592"},"autotune":{"mode":"off"}}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
