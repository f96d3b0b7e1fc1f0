// Package oci builds reproducible images from files on this machine, and archives and pushes them.
package oci

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Layer fills a tree. The shared libraries that its programs need are added afterwards.
type Layer func(*Tree) error

// Recipe describes an image.
type Recipe struct {
	Name, Version, Description string
	Command, Env               []string
	// ValuesUnder is the chart's key that holds this image's values, if they are not at the top.
	ValuesUnder string
	// Base, if not nil, comes before Layers.
	Base *Base
	// Layers has what changes least first, so that a push can skip it.
	Layers []Layer
}

// Base is the first layers of several images, which are built once.
type Base struct {
	Layers []Layer
	built  *stack
}

// stack is built layers, and the shared libraries that they hold.
type stack struct {
	layers    []v1.Layer
	libraries map[string]bool
}

func (s stack) with(fills []Layer) (*stack, error) {
	more := &stack{slices.Clone(s.layers), map[string]bool{}}
	maps.Copy(more.libraries, s.libraries)
	for _, fill := range fills {
		layer, err := buildLayer(fill, more.libraries)
		if err != nil {
			return nil, err
		}
		more.layers = append(more.layers, layer)
	}
	return more, nil
}

// Build assembles an image. The same files always give the same digest.
func Build(recipe Recipe) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65532:65532",
			Cmd:  recipe.Command,
			Env:  append([]string{"PATH=/usr/local/bin:/usr/bin"}, recipe.Env...),
			Labels: map[string]string{
				"org.opencontainers.image.title":       recipe.Name,
				"org.opencontainers.image.version":     recipe.Version,
				"org.opencontainers.image.description": recipe.Description,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base := cmp.Or(recipe.Base, &Base{})
	if base.built == nil {
		if base.built, err = (stack{}).with(append([]Layer{addSkeleton}, base.Layers...)); err != nil {
			return nil, err
		}
	}
	all, err := base.built.with(recipe.Layers)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, all.layers...)
}

func buildLayer(fill Layer, libraries map[string]bool) (v1.Layer, error) {
	root, err := os.MkdirTemp("", "memlane-layer-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)
	tree := &Tree{Root: root}
	if err := fill(tree); err != nil {
		return nil, err
	}
	if err := tree.addLibraries(libraries); err != nil {
		return nil, err
	}
	packed, err := tree.pack()
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

// addSkeleton makes what programs expect of any root file system.
func addSkeleton(tree *Tree) error {
	temporary := filepath.Join(tree.Root, "tmp")
	return errors.Join(
		tree.write("etc/passwd", []byte("root:x:0:0::/:\nnonroot:x:65532:65532::/tmp:\n"), 0o644),
		tree.write("etc/group", []byte("root:x:0:\nnonroot:x:65532:\n"), 0o644),
		os.MkdirAll(filepath.Join(tree.Root, libraryDirectory), 0o755),
		tree.Link(libraryDirectory, "lib"),
		tree.Link(libraryDirectory, "lib64"),
		tree.Link("lib", "usr/lib64"),
		tree.Link("../run", "var/run"),
		os.Mkdir(filepath.Join(tree.Root, "run"), 0o755),
		os.Mkdir(temporary, 0o777),
		os.Chmod(temporary, 0o777|fs.ModeSticky),
	)
}
