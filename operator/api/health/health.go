// Package health answers the kubelet's probes.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Serve answers /healthz, and /readyz with what ready says, until ctx ends.
func Serve(ctx context.Context, address string, ready func() error) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Addr: address, Handler: routes, ReadHeaderTimeout: 5 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("cannot answer probes: %w; choose another --health-address", err)
	}
	return nil
}
