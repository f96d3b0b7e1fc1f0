package admin

import (
	"context"
	"io"
	"net/http"
)

// Fetch returns the body at one of the admin API's paths, as it came.
func (c *Client) Fetch(ctx context.Context, path string) ([]byte, error) {
	response, err := c.open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}
