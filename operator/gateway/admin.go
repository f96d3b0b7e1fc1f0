package gateway

import (
	"context"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"memlane.io/memlane/operator/api/unixhttp"
)

const adminPatience = 5 * time.Second

// Drain has Envoy ask each client, after its next answer, to connect again, by when the Service leads
// to another node. It lasts until the next Serve.
func (g *Gateway) Drain(ctx context.Context) {
	// An Envoy that does not answer has no clients to ask.
	_, _ = g.admin(ctx, http.MethodPost, "/healthcheck/fail")
}

// resume undoes the Drain of an agent that was restarted alone.
func (g *Gateway) resume(ctx context.Context) {
	_, _ = g.admin(ctx, http.MethodPost, "/healthcheck/ok")
}

func (g *Gateway) admin(ctx context.Context, method, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, adminPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://envoy"+path, nil)
	if err != nil {
		return "", err
	}
	response, err := unixhttp.Transport(filepath.Join(g.config.EnvoyDir, adminSocket)).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 4<<20))
	return string(text), err
}
