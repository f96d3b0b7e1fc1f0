package cli

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestTheKeysAndDefaultsAreThoseOfTheCRD(t *testing.T) {
	type field struct {
		Default    any
		Properties map[string]field
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema field }
			}
		}
	}
	if err := yaml.Unmarshal(must(os.ReadFile("../charts/memlane/templates/crds/memlane.io_offloadpolicies.yaml")), &crd); err != nil {
		t.Fatal(err)
	}
	var want, got []string
	var walk func(prefix string, section field)
	walk = func(prefix string, section field) {
		for name, f := range section.Properties {
			if builtIn, _ := f.Default.(string); f.Properties == nil || name == selectorKey {
				want = append(want, prefix+name+"="+builtIn)
			} else {
				walk(prefix+name+".", f)
			}
		}
	}
	walk("", crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
	for _, key := range policyKeys {
		got = append(got, key.path+"="+key.builtIn)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the CLI has %q, and the CRD %q", got, want)
	}
}

func TestEditsAreSpelledAsTheAPIServerWantsThem(t *testing.T) {
	current := spec{"selector": map[string]any{}, "engine": "cpu"}
	for _, c := range []struct{ file, assignments, want string }{
		{"", "engine- copyThreads=2 cacheInjection=OFF", `{"cacheInjection":"never","copyThreads":2,"selector":{}}`},
		{"", "selector=app=a allow=b/c,d", `{"allow":[{"namespace":"b","serviceAccount":"c"},{"namespace":"d"}],"engine":"cpu","selector":{"matchLabels":{"app":"a"}}}`},
		{"memory: {quota: 2 GiB}\noffloadThreshold: 64KB", "", `{"memory":{"quota":"2Gi"},"offloadThreshold":"64k","selector":{}}`},
		{"spec:\n  polling: {spinBudget: 1.5 ms, deferFraction: 0.90}", "", `{"polling":{"deferFraction":"0.9","spinBudget":"1500us"},"selector":{}}`},
		{"\ufeff---\r\nautotune:\u00a0{mode: off}\r\nmemory:\r\n---\r\n", "memory.quota=Auto", `{"autotune":{"mode":"off"},"memory":{"quota":"2Gi"},"selector":{}}`},
		{"\xff\xfe{\x00}\x00", "", `{"selector":{}}`},
		{"kind: OffloadPolicy\nspec: {selector: {matchLabels: {v: 1.10}}}", "", `{"selector":{"matchLabels":{"v":"1.10"}}}`},
		{"allow:\n- namespace: a\n  serviceAccount:", "", `{"allow":[{"namespace":"a","serviceAccount":""}],"selector":{}}`},
	} {
		edit := policyEdit{file: []byte(c.file), assignments: strings.Fields(c.assignments)}
		if c.file != "" {
			edit.fileName = "policy.yaml"
		}
		if edited, err := edit.applyTo(current); err != nil || string(must(json.Marshal(edited))) != c.want {
			t.Errorf("%q %s: got %s, %v", c.file, c.assignments, must(json.Marshal(edited)), err)
		}
	}
}

func TestPoliciesOfARunningSidecarAreShownAndChanged(t *testing.T) {
	directory := useBuiltSidecar(t)
	startUp(t, "--calibration", "off", "--hugepages", "off")
	compareWithGolden(t, "policy-local", strings.ReplaceAll(transcript(t,
		"policy set default memory.quota=512Mi",
		"policy set vision/detector -f ../sidecar/daemon/tests/policy.yaml mode-",
		"policy set vision/detector engine=cpu",
		"policy set vision/detector engine=dma",
		"policy list",
		"policy get vision/camera",
		"policy get detector",
	), directory, "/run/memlane"))
}
