package telemetry_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/telemetry"
)

func TestANodeReportsBetweenStepsOnlyWhileATrialRuns(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// The first look finds a trial that has expired, and the second one that runs. An export is the count of looks.
	var looks atomic.Int64
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v1/tuning" {
				fmt.Fprint(w, looks.Load())
				return
			}
			expiry := time.Now().Add(time.Duration(2*looks.Add(1)-3) * time.Hour)
			fmt.Fprintf(w, `{"workloads": [{"trial": {"expiresAt": %q}}]}`, expiry.Format(time.RFC3339))
		}))
	}()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var exports []string
	telemetry.Follow(ctx, admin.NewClient(socket), func() time.Duration { return telemetry.Step }, func(export []byte, err error) {
		if exports = append(exports, string(export)); err != nil || len(exports) == 3 {
			stop()
		}
	})
	if !slices.Equal(exports, []string{"0", "0", "2"}) {
		t.Errorf("exports came after %q looks", exports)
	}
}
