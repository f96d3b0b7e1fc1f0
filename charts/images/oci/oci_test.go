package oci

import (
	"archive/tar"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func recipeOf(source string) Recipe {
	return Recipe{Name: "tool", Version: "1.2.3", Layers: []Layer{func(tree *Tree) error {
		return tree.Copy(source, "usr/bin/tool", "*.log")
	}}}
}

func directoryWith(t *testing.T, content string, mode os.FileMode, modified time.Time) string {
	t.Helper()
	directory := t.TempDir()
	file := filepath.Join(directory, "data")
	err := errors.Join(os.WriteFile(file, []byte(content), mode), os.Chtimes(file, modified, modified),
		os.WriteFile(filepath.Join(directory, "build.log"), []byte(directory), mode))
	if err != nil {
		t.Fatal(err)
	}
	return directory
}

func filesOf(image v1.Image) map[string]bool {
	files := map[string]bool{}
	archive := tar.NewReader(mutate.Extract(image))
	for {
		header, err := archive.Next()
		if err != nil {
			return files
		}
		files[header.Name] = true
	}
}

func TestTheDigestDependsOnContentsAlone(t *testing.T) {
	digest := func(content string, mode os.FileMode, modified time.Time) v1.Hash {
		return must(must(Build(recipeOf(directoryWith(t, content, mode, modified)))).Digest())
	}
	first := digest("one", 0o644, time.Now())
	if again := digest("one", 0o600, time.Now().Add(-time.Hour)); again != first {
		t.Errorf("another time and umask changed the digest from %s to %s", first, again)
	}
	if digest("two", 0o644, time.Now()) == first {
		t.Error("other contents gave the same digest")
	}
}

func TestAProgramBringsItsLibraries(t *testing.T) {
	image := must(Build(recipeOf(must(exec.LookPath("ls")))))
	if files := filesOf(image); !files["usr/bin/tool"] || !files["usr/lib/libc.so.6"] {
		t.Errorf("the image holds %v", files)
	}
}

func TestAMissingFileIsNamed(t *testing.T) {
	if _, err := Build(recipeOf("bin/absent")); err == nil || !strings.Contains(err.Error(), "bin/absent is missing") {
		t.Errorf("got %v", err)
	}
}

func TestPushUsesTheDockerLoginAndWritesValuesOnlyOnSuccess(t *testing.T) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "builder" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, home, out := server.Listener.Addr().String(), t.TempDir(), t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"} {
		t.Setenv(variable, home)
	}
	recipe := recipeOf(directoryWith(t, "one", 0o644, time.Now()))
	destination := must(ParseDestination(server.URL + "/team/"))
	values := filepath.Join(out, "tool.yaml")

	if _, err := Publish(t.Context(), recipe, destination, out); err == nil || !strings.Contains(err.Error(), "log in") {
		t.Errorf("without a login: %v", err)
	}
	if _, err := os.Stat(values); err == nil {
		t.Error("values name an image that was not pushed")
	}

	login := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("builder:sesame")))
	if err := os.WriteFile(filepath.Join(home, "config.json"), []byte(login), 0o600); err != nil {
		t.Fatal(err)
	}
	reference := must(Publish(t.Context(), recipe, destination, out))
	pulled := must(remote.Image(must(name.ParseReference(reference)), remote.WithAuthFromKeychain(authn.DefaultKeychain)))
	if err := validate.Image(pulled); err != nil {
		t.Error(err)
	}
	if !filesOf(pulled)["usr/bin/tool/data"] {
		t.Errorf("the pulled image holds %v", filesOf(pulled))
	}
	want := fmt.Sprintf("image:\n  repository: \"%s/team/tool\"\n  tag: \"1.2.3-%s\"\n", host, must(pulled.Digest()).Hex[:12])
	if got := string(must(os.ReadFile(values))); got != want {
		t.Errorf("got values\n%swant\n%s", got, want)
	}
}

func TestRegistriesAreReadAsPeopleWriteThem(t *testing.T) {
	for written, want := range map[string]string{
		"":                                   "localhost/memlane",
		"registry.example.com":               "registry.example.com/memlane",
		" https://registry.example.com/ml/ ": "registry.example.com/ml/memlane", //nolint:gocritic // The spaces are what is tested.
		"oci://localhost:5000":               "localhost:5000/memlane",
	} {
		if got := must(ParseDestination(written)).Repository("memlane"); got != want {
			t.Errorf("%q gave %s, want %s", written, got, want)
		}
	}
	for written, want := range map[string]string{
		"team":                       "names no host",
		"registry.example.com/Team":  "lower case",
		"registry.example.com/ml:v1": "no tag",
	} {
		if _, err := ParseDestination(written); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", written, err, want)
		}
	}
}
