package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"memlane.io/memlane/charts/images/oci"
)

const binDirectory = "usr/local/bin"

// sources says where the build left each image's contents.
type sources struct {
	bin, accelConfig, python, envoy string
}

// recipes returns the named images, or those of a release.
func (s sources) recipes(names []string, version string) ([]oci.Recipe, error) {
	python := oci.Recipe{
		Name:        "memlane-python",
		Version:     version,
		Description: "Python with NumPy, the memlane SDK and the sample programs",
		Command:     []string{"python"},
		Env:         []string{"PYTHONPATH=/" + sitePackages, "PYTHONUNBUFFERED=1"},
		Base:        &oci.Base{Layers: []oci.Layer{s.addPython}},
		Layers:      []oci.Layer{s.addSDK},
	}
	all := []oci.Recipe{{
		Name:        "memlane",
		Version:     version,
		Description: "The memlane sidecar, node agent, device plugin, operator and CLI",
		Command:     []string{"memlane"},
		Layers:      []oci.Layer{s.addAccelConfig, s.addPrograms},
	}, python}
	if len(names) == 0 {
		return all, nil
	}
	all = slices.Concat(all, s.benchRecipes(python), []oci.Recipe{s.envoyRecipe(version)})
	var chosen []oci.Recipe
	for _, name := range names {
		i := slices.IndexFunc(all, func(recipe oci.Recipe) bool { return recipe.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no image named %q; give memlane, memlane-python or memlane-bench, or for tests memlane-envoy or memlane-bench-lite", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func programImage(path string) oci.Recipe {
	name := filepath.Base(path)
	return oci.Recipe{Name: name, Command: []string{name}, Layers: []oci.Layer{func(tree *oci.Tree) error {
		return tree.Copy(path, filepath.Join(binDirectory, name))
	}}}
}

func (s sources) addAccelConfig(tree *oci.Tree) error {
	libraries, err := filepath.Glob(filepath.Join(s.accelConfig, "usr/lib/*-linux-gnu"))
	if err != nil {
		return err
	}
	tree.LibraryPath = libraries
	return errors.Join(
		tree.Copy(filepath.Join(s.accelConfig, "usr/bin/accel-config"), "usr/bin/accel-config"),
		tree.Copy(filepath.Join(s.accelConfig, "usr/share/doc/accel-config/copyright"), "usr/share/doc/accel-config/copyright"),
	)
}

func (s sources) addPrograms(tree *oci.Tree) error {
	for _, program := range []string{"memlane", "memlane-agent", "memlane-device-plugin", "memlane-operator", "memlane-sidecar"} {
		if err := tree.Copy(filepath.Join(s.bin, program), filepath.Join(binDirectory, program)); err != nil {
			return err
		}
	}
	for _, library := range []string{"libmemlane_preload.so", "libmemlane_offload.so"} {
		if err := tree.Copy(filepath.Join(s.bin, library), filepath.Join("usr/local/lib/memlane", library)); err != nil {
			return err
		}
	}
	return tree.Copy("LICENSE", "usr/share/doc/memlane/LICENSE")
}

const sitePackages = "usr/local/lib/site-packages"

// installation is where an interpreter keeps its parts.
type installation struct {
	Executable string
	// Library is the standard library's directory, and LibraryInPrefix where the interpreter looks for it.
	Library, LibraryInPrefix string
	Packages                 string
	SDK                      string
}

const describeInstallation = `
import importlib.util, json, os, sys, sysconfig
library = sysconfig.get_path("stdlib")
print(json.dumps({
    "Executable": os.path.realpath(sys.executable),
    "Library": library,
    "LibraryInPrefix": os.path.join(sys.platlibdir, os.path.basename(library)),
    "Packages": sysconfig.get_path("platlib"),
    "SDK": importlib.util.find_spec("memlane").submodule_search_locations[0],
}))`

func (s sources) installation() (installation, error) {
	var found installation
	command := exec.Command(s.python, "-c", describeInstallation)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return found, fmt.Errorf("%s has no memlane SDK (%w); run `make build`", s.python, err)
	}
	return found, json.Unmarshal(output, &found)
}

// Tests, build files, and modules that need a display or a terminal.
var leftOut = []string{
	"__pycache__", "site-packages", "dist-packages", "sitecustomize.py", "test", "tests", "config-*", "*.a",
	"ensurepip", "idlelib", "lib2to3", "tkinter", "turtledemo", "RECORD",
	"_tkinter.*", "_test*.so", "_curses*.so", "readline.*", "_dbm.*", "_gdbm.*", "nis.*",
}

func (s sources) addPython(tree *oci.Tree) error {
	python, err := s.installation()
	if err != nil {
		return err
	}
	numpy, err := filepath.Glob(filepath.Join(python.Packages, "numpy*"))
	if err != nil || len(numpy) == 0 {
		return fmt.Errorf("%s has no NumPy; run `make build`", s.python)
	}
	for _, directory := range numpy {
		if err := tree.Copy(directory, filepath.Join(sitePackages, filepath.Base(directory)), leftOut...); err != nil {
			return err
		}
	}
	return errors.Join(
		tree.Copy(python.Executable, filepath.Join(binDirectory, "python3")),
		tree.Link("python3", filepath.Join(binDirectory, "python")),
		tree.Copy(python.Library, filepath.Join("usr/local", python.LibraryInPrefix), leftOut...),
		s.compile(tree),
	)
}

func (s sources) addSDK(tree *oci.Tree) error {
	python, err := s.installation()
	if err != nil {
		return err
	}
	return errors.Join(
		tree.Copy(python.SDK, filepath.Join(sitePackages, "memlane"), leftOut...),
		tree.Copy("charts/sample/programs", "samples", leftOut...),
		tree.Copy("LICENSE", "usr/share/doc/memlane/LICENSE"),
		s.compile(tree),
	)
}

// compile adds bytecode, which a pod with a read-only root could not cache. Hashes in place of
// timestamps, a fixed seed and one process make it the same each time.
func (s sources) compile(tree *oci.Tree) error {
	command := exec.Command(s.python, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash",
		"-s", tree.Root, "-p", "/", filepath.Join(tree.Root, "usr/local"))
	command.Env = append(os.Environ(), "PYTHONHASHSEED=0")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling Python modules: %w\n%s", err, output)
	}
	return nil
}
