package provision

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const toolPatience = 20 * time.Second

// accelConfig runs Intel's tool. It is never given --force, so it too refuses a device with clients.
type accelConfig struct{ program, sysfs string }

// load hands over the configuration as a memfd, because the container has no writable directory.
func (a accelConfig) load(ctx context.Context, config []deviceConfig, flags ...string) error {
	fd, err := unix.MemfdCreate("accel-config", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "accel-config")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(config); err != nil {
		return err
	}
	return a.runWith(ctx, []*os.File{file}, append([]string{"load-config", "--config-file", "/proc/self/fd/3"}, flags...))
}

func (a accelConfig) run(ctx context.Context, args ...string) error {
	return a.runWith(ctx, nil, args)
}

func (a accelConfig) runWith(ctx context.Context, files []*os.File, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, toolPatience)
	defer cancel()
	command := exec.CommandContext(ctx, a.program, args...)
	command.ExtraFiles = files
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output

	ended := make(chan error, 1)
	go func() {
		if err := a.enterSysfs(); err != nil {
			ended <- fmt.Errorf("cannot put %s in place of /sys: %w", a.sysfs, err)
		} else if err := command.Run(); err != nil {
			ended <- fmt.Errorf("%s %s: %w %s", a.program, args[0], err, strings.Join(strings.Fields(output.String()), " "))
		} else {
			ended <- nil
		}
	}()
	// A write to a sick device can block beyond the reach of any signal, and slots must not wait.
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return errors.New("accel-config did not end within " + toolPatience.String())
	}
}

// enterSysfs makes another root appear at /sys, the only place where accel-config looks. It does so
// in a mount namespace of the calling thread's own, and that thread ends with its goroutine.
func (a accelConfig) enterSysfs() error {
	if a.sysfs == "/sys" {
		return nil
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Mount(a.sysfs, "/sys", "", unix.MS_BIND, "")
}
