package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"memlane.io/memlane/operator/tuner"
)

// tunerRoute is where `memlane up` gives its tuner's whole state to `memlane tune`.
const tunerRoute = "/tuner/v1/state"

func withTunerRoute(routes http.Handler, local *tuner.Local) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	mux.HandleFunc("GET "+tunerRoute, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(local.Records()) // It fails only if the reader has gone.
	})
	return mux
}

func (t *target) tunerRecords(ctx context.Context) ([]tuner.Record, error) {
	transport, err := dashboardOfUp(t)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://up"+tunerRoute, nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("`memlane up` did not answer: %w; check that it is not stopped", err)
	}
	defer response.Body.Close()
	var records []tuner.Record
	if err := json.NewDecoder(response.Body).Decode(&records); err != nil {
		return nil, fmt.Errorf("cannot read the answer of `memlane up` (%s); use a CLI of its release", response.Status)
	}
	return records, nil
}
