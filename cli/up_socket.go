package cli

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"memlane.io/memlane/operator/api/unixhttp"
)

// dashboardSocket is where `memlane up` serves the dashboard's API to other commands.
func dashboardSocket(adminSocket string) string {
	return strings.TrimSuffix(adminSocket, ".sock") + "-up.sock"
}

// listenForCLI replaces any socket at the path: this command's sidecar holds the admin socket beside it.
func listenForCLI(path string) (net.Listener, error) {
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path) // Listening then says what is wrong.
	}
	listener, err := net.Listen("unix", path)
	return ownUserOnly{listener}, err
}

// ownUserOnly admits whom the admin socket does: this user, and root.
type ownUserOnly struct{ net.Listener }

func (l ownUserOnly) Accept() (net.Conn, error) {
	for {
		connection, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		var peer *unix.Ucred
		if raw, err := connection.(*net.UnixConn).SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		}
		if peer != nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid()) {
			return connection, nil
		}
		_ = connection.Close()
	}
}

// dashboardOfUp reaches the API of the `memlane up` that runs a sidecar, for api.Call.
func dashboardOfUp(sidecar *target) (http.RoundTripper, error) {
	socket := dashboardSocket(sidecar.adminPath())
	if !isListening(socket) {
		return nil, fmt.Errorf("no `memlane up` is running at %s; start one, or name its socket with --socket", sidecar.adminPath())
	}
	return unixhttp.Transport(socket), nil
}
