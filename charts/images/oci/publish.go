package oci

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/renameio/v2"
)

// Destination is a registry, and a path in it. With the zero value, images are only archived.
type Destination struct {
	prefix   string
	insecure bool
}

// ParseDestination reads a registry as people write it: with a scheme or a final slash, or without.
func ParseDestination(registry string) (Destination, error) {
	prefix := strings.TrimSpace(registry)
	if prefix == "" {
		return Destination{}, nil
	}
	prefix, plain := strings.CutPrefix(prefix, "http://")
	prefix = strings.TrimPrefix(strings.TrimPrefix(prefix, "https://"), "oci://")
	destination := Destination{prefix: strings.TrimRight(prefix, "/"), insecure: plain}

	// Other tools take a bare name for an account on Docker Hub, where images would be public.
	host, _, _ := strings.Cut(destination.prefix, "/")
	if host != "localhost" && !strings.ContainsAny(host, ".:") {
		return Destination{}, fmt.Errorf("the registry %q names no host; write it as registry.example.com/%[2]s, or docker.io/%[2]s",
			registry, destination.prefix)
	}
	if _, err := name.NewRepository(destination.Repository("memlane")); err != nil {
		return Destination{}, fmt.Errorf("the registry %q is not valid (%w); give HOST[:PORT][/PATH] in lower case, with no tag", registry, err)
	}
	return destination, nil
}

// Repository returns an image's full name, without a tag.
func (d Destination) Repository(image string) string {
	if d.prefix == "" {
		return "localhost/" + image
	}
	return d.prefix + "/" + image
}

// Publish builds an image, writes NAME.tar into a directory, pushes the image if the destination is a
// registry, and only then writes NAME.yaml, the chart values that select it. It returns the image's name.
func Publish(ctx context.Context, recipe Recipe, destination Destination, directory string) (string, error) {
	image, err := Build(recipe)
	if err != nil {
		return "", err
	}
	digest, err := image.Digest()
	if err != nil {
		return "", err
	}
	// A tag that follows the contents makes `helm upgrade` roll pods exactly when the image changed.
	repository, tag := destination.Repository(recipe.Name), recipe.Version+"-"+digest.Hex[:12]
	reference := repository + ":" + tag
	// The charts' default is the bare version.
	references := []string{reference, repository + ":" + recipe.Version}
	if err := WriteArchive(filepath.Join(directory, recipe.Name+".tar"), image, references...); err != nil {
		return "", err
	}
	if destination.prefix != "" {
		if err := destination.push(ctx, image, references); err != nil {
			return "", fmt.Errorf("pushing %s: %w\ncheck the address, and log in with docker, podman or crane; "+
				"for a registry without TLS, start its address with http://", reference, err)
		}
	}
	values := fmt.Sprintf("image:\n  repository: %q\n  tag: %q\n", repository, tag)
	if recipe.ValuesUnder != "" {
		values = fmt.Sprintf("%s:\n  image: {repository: %q, tag: %q}\n", recipe.ValuesUnder, repository, tag)
	}
	return reference, renameio.WriteFile(filepath.Join(directory, recipe.Name+".yaml"), []byte(values), 0o644)
}

func (d Destination) push(ctx context.Context, image v1.Image, references []string) error {
	var options []name.Option
	if d.insecure {
		options = append(options, name.Insecure)
	}
	for _, reference := range references {
		tag, err := name.NewTag(reference, options...)
		if err != nil {
			return err
		}
		if err := remote.Write(tag, image, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return err
		}
	}
	return nil
}

// WriteArchive writes an OCI layout as a tar file, which ctr, kind and podman can load.
func WriteArchive(path string, image v1.Image, references ...string) error {
	scratch, err := os.MkdirTemp("", "memlane-layout-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	directory, err := layout.Write(scratch, empty.Index)
	if err != nil {
		return err
	}
	for _, reference := range references {
		names := map[string]string{"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": reference}
		if err := directory.AppendImage(image, layout.WithAnnotations(names)); err != nil {
			return err
		}
	}
	draft, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	if err := writeTar(draft, scratch); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}
