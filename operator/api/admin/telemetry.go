package admin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
)

// Metrics returns the node's cumulative metrics, as an OTLP ExportMetricsServiceRequest in protobuf.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	response, err := c.open(ctx, http.MethodGet, "/v1/metrics", nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, c.explain(err)
	}
	return body, nil
}

// Tuning returns the tuned settings and trials that the sidecar has.
func (c *Client) Tuning(ctx context.Context) (Response[Tuning], error) {
	return call[Tuning](ctx, c, http.MethodGet, "/v1/tuning")
}

// SetTuning replaces every workload's tuned settings and trial. It returns the workloads whose entry
// was refused, which keep what they had. A trial's expiry must be in UTC.
func (c *Client) SetTuning(ctx context.Context, tuning Tuning) ([]RefusedTuning, error) {
	body, err := json.Marshal(tuning)
	if err != nil {
		return nil, err
	}
	refused, err := send[[]RefusedTuning](ctx, c, http.MethodPut, "/v1/tuning", body)
	return refused.Value, err
}
