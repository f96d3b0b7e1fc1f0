package admin

import (
	"context"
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
