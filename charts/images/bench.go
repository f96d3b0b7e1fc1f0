package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"memlane.io/memlane/charts/images/oci"
)

// benchRecipes extend the Python image, and are built only when named.
func (s sources) benchRecipes(python oci.Recipe) []oci.Recipe {
	full, lite := python, python
	full.Name, full.Description = "memlane-bench", "The benchmarks and their libraries, for `memlane bench --cluster`"
	full.Layers = []oci.Layer{func(tree *oci.Tree) error {
		return errors.Join(s.addPackages(tree, "memlane-bench[apps]"), s.compile(tree))
	}, s.addBenchmarks}
	// Compiling its libraries would take longer than the tests that import them.
	lite.Name, lite.Description = "memlane-bench-lite", "The benchmarks with only what the pagerank workload needs, for tests"
	lite.Layers = []oci.Layer{func(tree *oci.Tree) error { return s.addPackages(tree, "grpcio", "scipy") }, s.addBenchmarks}
	return []oci.Recipe{full, lite}
}

// listPackages prints what site-packages holds for some requirements and all that they need.
// NumPy is in the base, and iceoryx2 and Ray cannot reach another pod.
const listPackages = `
import sys
from importlib import metadata
from packaging.requirements import Requirement

seen, entries, wanted = set(), set(), list(map(Requirement, sys.argv[1:]))
while wanted:
    requirement = wanted.pop()
    key = requirement.name, frozenset(requirement.extras)
    if key in seen or requirement.name in ("numpy", "iceoryx2", "ray"):
        continue
    seen.add(key)
    package = metadata.distribution(requirement.name)
    if requirement.name != "memlane-bench":
        entries.update(file.parts[0] for file in package.files)
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras)):
            wanted.append(needed)
print(*sorted(entries - {"..", "__pycache__"}), sep="\n")`

func (s sources) addPackages(tree *oci.Tree, requirements ...string) error {
	python, err := s.installation()
	if err != nil {
		return err
	}
	command := exec.Command(s.python, append([]string{"-c", listPackages}, requirements...)...)
	command.Stderr = os.Stderr
	entries, err := command.Output()
	if err != nil {
		return fmt.Errorf("%s lacks a package of %s (%w); run `make build`", s.python, strings.Join(requirements, ", "), err)
	}
	for entry := range strings.FieldsSeq(string(entries)) {
		if err := tree.Copy(filepath.Join(python.Packages, entry), filepath.Join(sitePackages, entry), leftOut...); err != nil {
			return err
		}
	}
	return nil
}

func (s sources) addBenchmarks(tree *oci.Tree) error {
	return errors.Join(tree.Copy("bench/memlane_bench", filepath.Join(sitePackages, "memlane_bench"), leftOut...), s.addSDK(tree))
}
