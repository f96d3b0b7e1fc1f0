// Command images assembles memlane's OCI images from what `make build` left, with no container engine
// and no base image, and pushes them. `make images` runs it from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"memlane.io/memlane/charts/images/oci"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var from sources
	flag.StringVar(&from.bin, "bin", "bin", "the `directory` with memlane's programs")
	flag.StringVar(&from.accelConfig, "accel-config", ".tools/accel-config", "the `directory` that accel-config was unpacked into")
	flag.StringVar(&from.python, "python", ".venv/bin/python", "the `interpreter` that has NumPy and the SDK")
	flag.StringVar(&from.envoy, "envoy", ".tools/envoy/envoy/_bin/envoy", "the `program` for the tests' image of Envoy")
	out := flag.String("out", "dist/images", "the `directory` for archives and chart values")
	registry := flag.String("registry", "", "push to this `registry`, such as registry.example.com/team")
	version := flag.String("version", "", "the `release`, with which each tag starts")
	program := flag.String("program", "", "in place of memlane's images, pack the one program at this `path`")
	flag.Parse()

	destination, err := oci.ParseDestination(*registry)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(*out, 0o755); err != nil {
		return err
	}
	if *program != "" {
		recipe := programImage(*program)
		image, err := oci.Build(recipe)
		if err != nil {
			return err
		}
		return oci.WriteArchive(filepath.Join(*out, recipe.Name+".tar"), image, destination.Repository(recipe.Name)+":latest")
	}
	if *version == "" {
		return errors.New("--version is missing; `make images` passes it")
	}
	recipes, err := from.recipes(flag.Args(), *version)
	if err != nil {
		return err
	}
	for _, recipe := range recipes {
		reference, err := oci.Publish(ctx, recipe, destination, *out)
		if err != nil {
			return fmt.Errorf("%s: %w", recipe.Name, err)
		}
		fmt.Printf("%s\n  archive: %[2]s.tar\n  values:  %[2]s.yaml\n", reference, filepath.Join(*out, recipe.Name))
	}
	return nil
}
