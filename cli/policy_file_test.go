package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"memlane.io/memlane/operator/api/admin"
)

const (
	policyHead = "apiVersion: memlane.io/v1alpha1\nkind: OffloadPolicy\n"
	deployment = "apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 1}\n"
)

// One file serves `--policy` and `policy set -f`, which have a parser each.
func TestTheSidecarAndTheCLIReadAFileAlike(t *testing.T) {
	directory := useBuiltSidecar(t)
	startUp(t, "--calibration", "off", "--hugepages", "off")
	sidecar := admin.NewClient(admin.SocketBeside(admin.DefaultSocket()))
	readers := map[string]func(file string) string{
		"the sidecar": func(file string) string {
			policy, err := sidecar.CheckPolicy(t.Context(), []byte(file))
			if err != nil {
				return err.Error()
			}
			return departures(convert[spec](policy.JSON))
		},
		"the CLI": func(file string) string {
			output, _ := execute(t, "policy", "set", "default", "-o", "json", "-f", writeTestFile(t, directory, "policy.yaml", file))
			var policy spec
			if json.Unmarshal([]byte(output), &policy) != nil {
				return output
			}
			return departures(policy)
		},
	}
	for name, read := range readers {
		for file, want := range map[string]string{
			"\ufeff# why\r\nspec:\r\n  delivery: Isolated  # because\r\n  memory:\r\n":       "delivery=isolated",
			"\xff\xfem\x00o\x00d\x00e\x00:\x00 \x00s\x00y\x00n\x00c\x00":                     "mode=sync",
			"---\n" + deployment + "---\n" + policyHead + "spec: {engine: cpu}\n---\n":       "engine=cpu",
			"memory: {quota: 1.5 GiB}\noffloadThreshold: 262_144":                            "offloadThreshold=256Ki memory.quota=1536Mi",
			"cacheInjection: enabled\nremote: no\nautotune: {mode: Disabled}":                "cacheInjection=always remote=never autotune.mode=off",
			"polling: {spinBudget: 50 µs, deferFraction: 75 %}":                              "polling.spinBudget=50us polling.deferFraction=0.75",
			"engine: ''\npolling: {spinBudget: ''}\nautotune: {mode: auto, objective: auto}": "-",
		} {
			if got := read(file); got != want {
				t.Errorf("%s read %q as %q, not %q", name, file, got, want)
			}
		}
		for file, wanted := range map[string][]string{
			"\nmemory:\n  qouta: 1Gi":                                         {"line 3", "did you mean", "quota"},
			"\nmemroy:\n  quota: 1Gi":                                         {"line 2", "did you mean", "memory"},
			"\nmemory.quota: 1Gi":                                             {"line 2", "nest it, as `memory: {quota: ...}`"},
			policyHead + "sepc: {}":                                           {"line 3", "did you mean", "spec"},
			"spec:\nmode: sync":                                               {"line 2", "mode"},
			"mode: sync\nautotune:\n  mode: of":                               {"line 3", "off, apply"},
			"engine: cpu\ncopyThreads: 65":                                    {"line 2", "from 1 to 64"},
			"mode: sync\nmemory:\n  quota: 512m":                              {"line 3", "ambiguous"},
			"mode: sync\nallow: [{namespce: a}]":                              {"line 2", "did you mean `namespace`"},
			"mode: sync\nmemory: 2Gi":                                         {"line 2", "a map"},
			"engine: cpu\nmode: [sync]":                                       {"line 2", "a single value"},
			"polling:\n  spinBudget: 50":                                      {"line 2", "with a unit"},
			"memory:\n\tquota: 1Gi":                                           {"line 2", "with spaces"},
			"mode: sync\nengine: cpu\nmode: async":                            {"line 3", `"mode"`},
			"mode: sync\n---\n# why\nmode: async":                             {"line 4", "a second policy"},
			"# why\nkind: Deployment":                                         {"line 2", "Deployment", "OffloadPolicy"},
			"# why\napiVersion: memlane.io/v2\nspec: {}":                      {"line 2", "memlane.io/v1alpha1"},
			deployment + "---\n" + deployment:                                 {"a policy's is"},
			deployment + "---\napiVersion: memlane.io/v1alpha1\nkind: Policy": {"line 6", "OffloadPolicy"},
		} {
			for _, want := range wanted {
				if got := read(file); !strings.Contains(got, want) {
					t.Errorf("of %q, %s said %q, which lacks %q", file, name, got, want)
				}
			}
		}
	}
}

func TestAnEmptyFileResetsNothing(t *testing.T) {
	if _, err := parsePolicyFile([]byte("# nothing")); err == nil || !strings.Contains(err.Error(), "there is no policy here") {
		t.Error(err)
	}
}

func TestTheAPIServersRefusalIsTracedToItsLines(t *testing.T) {
	file := must(parsePolicyFile([]byte("mode: sync\nengine: dma\nautotune:\n  mode: of\nallow: [{}]")))
	refusal := `nothing was changed: autotune.mode: Unsupported value: "of". allow[0].namespace: Required value. engine: Unsupported value`
	if got := strings.Join(file.linesIn(refusal), ", "); got != "line 5, line 4, line 2" {
		t.Error(got)
	}
}
