// Package unixhttp speaks HTTP over a Unix socket.
package unixhttp

import (
	"context"
	"net"
	"net/http"
)

// Transport sends every request to the socket, whatever its host. It keeps no connection, since the
// server may be replaced at any time.
func Transport(socket string) *http.Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &http.Transport{DialContext: dial, DisableKeepAlives: true}
}
