package main

import (
	"errors"
	"path/filepath"

	"memlane.io/memlane/charts/images/oci"
)

// testRecipes are images that are built only when named, and that no installation needs.
func (s sources) testRecipes(version string) []oci.Recipe {
	envoy := programImage(s.envoy)
	envoy.Name, envoy.Version, envoy.ValuesUnder = "memlane-envoy", version, "gateway"
	envoy.Description = "Envoy from PyPI, for test clusters that cannot pull the official image"
	return []oci.Recipe{envoy, {
		Name:        "memlane-bench",
		Version:     version,
		Description: "memlane-python with grpcio, for `memlane bench gateway --cluster`",
		Command:     []string{"python"},
		Env:         []string{"PYTHONPATH=/" + sitePackages, "PYTHONUNBUFFERED=1"},
		Layers:      []oci.Layer{s.addPython, s.addGRPC, s.addSDK},
	}}
}

func (s sources) addGRPC(tree *oci.Tree) error {
	python, err := s.installation()
	if err != nil {
		return err
	}
	for _, name := range []string{"grpc", "typing_extensions.py"} {
		err = errors.Join(err, tree.Copy(filepath.Join(python.Packages, name), filepath.Join(sitePackages, name), leftOut...))
	}
	return err
}
