package deviceplugin

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"memlane.io/memlane/operator/api/statefile"
)

const (
	preloadDirInPod = "/run/memlane-preload"
	preloadLibrary  = "libmemlane_preload.so"
	engineLibrary   = "libmemlane_offload.so"
	// glibc loads what this file lists as well as LD_PRELOAD, whether the pod or its image sets that.
	preloadList = "ld.so.preload"
)

// preloader keeps the preload libraries where the container runtime can mount them.
type preloader struct {
	config    *Config
	installed bool
	logged    string
}

// seats are healthy once the libraries are in place.
func (p *preloader) seats(count int) []seat {
	if !p.installed {
		err := p.install()
		if p.installed = err == nil; !p.installed && err.Error() != p.logged {
			p.logged = err.Error()
			slog.Warn("the preload library is not on offer; check --preload-from, and make --preload-dir writable", "error", err)
		}
	}
	seats := make([]seat, count)
	for n := range seats {
		seats[n] = seat{id: fmt.Sprintf("preload-%d", n), healthy: p.installed}
	}
	return seats
}

func (p *preloader) install() error {
	for _, name := range []string{engineLibrary, preloadLibrary} {
		content, err := os.ReadFile(filepath.Join(p.config.PreloadFrom, name))
		if err != nil {
			return err
		}
		if err := p.place(name, content); err != nil {
			return err
		}
	}
	return p.place(preloadList, []byte(filepath.Join(preloadDirInPod, preloadLibrary)+"\n"))
}

// place renames a new file over the old one, which running processes have mapped.
func (p *preloader) place(name string, content []byte) error {
	return statefile.Replace(filepath.Join(p.config.PreloadDir, name), content)
}

func preloadMounts(config *Config) *kubelet.ContainerAllocateResponse {
	return &kubelet.ContainerAllocateResponse{Mounts: []*kubelet.Mount{
		{HostPath: config.PreloadDir, ContainerPath: preloadDirInPod, ReadOnly: true},
		{HostPath: filepath.Join(config.PreloadDir, preloadList), ContainerPath: "/etc/" + preloadList, ReadOnly: true},
	}}
}
