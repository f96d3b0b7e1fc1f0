package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	kubelet "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const (
	kubeletPoll     = 250 * time.Millisecond
	kubeletPatience = 5 * time.Second
)

// serve keeps the resource registered until ctx ends, and leaves no socket behind.
func (r *resource) serve(ctx context.Context) {
	var logged string
	for ctx.Err() == nil {
		if err := r.session(ctx); err == nil {
			logged = ""
		} else if err.Error() != logged && ctx.Err() == nil {
			logged = err.Error()
			slog.Warn("cannot register with the kubelet, and will keep trying; check --kubelet-dir", "resource", r.name, "error", err)
		}
		pause(ctx, kubeletPoll)
	}
}

// session listens, registers, and returns once the kubelet has let go: a kubelet that starts
// removes every plugin's socket, and one that has dropped a plugin never calls it again.
func (r *resource) session(ctx context.Context) error {
	endpoint := "memlane-" + path.Base(r.name) + ".sock"
	socket := filepath.Join(r.config.KubeletDir, endpoint)
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	kubelet.RegisterDevicePluginServer(server, r)
	defer server.Stop()
	go func() { _ = server.Serve(listener) }() // A failure shows as a kubelet that does not watch.

	if err := r.register(ctx, endpoint); err != nil {
		return err
	}
	slog.Info("registered with the kubelet", "resource", r.name)
	for watched := time.Now(); pause(ctx, kubeletPoll); {
		if r.watchers.Load() > 0 {
			watched = time.Now()
		}
		if _, err := os.Stat(socket); err != nil || time.Since(watched) > kubeletPatience {
			break
		}
	}
	return nil
}

func (r *resource) register(ctx context.Context, endpoint string) error {
	socket := filepath.Join(r.config.KubeletDir, path.Base(kubelet.KubeletSocket))
	connection, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, kubeletPatience)
	defer cancel()
	_, err = kubelet.NewRegistrationClient(connection).Register(ctx, &kubelet.RegisterRequest{
		Version: kubelet.Version, Endpoint: endpoint, ResourceName: r.name, Options: options(),
	})
	if err != nil {
		return fmt.Errorf("%s: %w", socket, err)
	}
	return nil
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
