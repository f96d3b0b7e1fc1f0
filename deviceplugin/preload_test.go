package deviceplugin

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"memlane.io/memlane/operator/api/v1alpha1"
)

func TestThePreloadLibraryIsOfferedOnceInPlaceAndReplacedWithoutTouchingTheOldOne(t *testing.T) {
	const preload = v1alpha1.ResourcePreload
	r := newRig(t)
	r.config.DSA, r.config.PreloadFrom, r.config.PreloadDir = false, t.TempDir(), t.TempDir()
	ship := func(release string) {
		for _, name := range []string{engineLibrary, preloadLibrary} {
			r.check(os.WriteFile(filepath.Join(r.Root, name), []byte(release), 0o600))
			r.check(os.Rename(filepath.Join(r.Root, name), filepath.Join(r.config.PreloadFrom, name)))
		}
	}
	read := func(path string) string {
		content, _ := os.ReadFile(path)
		return string(content)
	}
	r.start().awaitHealthy(preload, "")
	ship("first")
	r.awaitHealthy(preload, "preload-0 preload-1")

	mounts := r.allocate(preload, "preload-0").Mounts
	equal(r, "the list's place", mounts[1].ContainerPath, "/etc/ld.so.preload")
	equal(r, "the list", read(mounts[1].HostPath), mounts[0].ContainerPath+"/libmemlane_preload.so\n")
	equal(r, "read-only", mounts[0].ReadOnly && mounts[1].ReadOnly, true)
	library := filepath.Join(mounts[0].HostPath, preloadLibrary)
	mapped, err := os.Open(library)
	r.check(err)
	defer mapped.Close()
	info, err := mapped.Stat()
	r.check(err)
	equal(r, "its mode", info.Mode(), 0o644)

	r.stopPlugin()
	ship("second")
	r.startPlugin()
	r.eventually("the library is replaced", func() bool { return read(library) == "second" })
	old, err := io.ReadAll(mapped)
	r.check(err)
	equal(r, "what a running process has", string(old), "first")
}
