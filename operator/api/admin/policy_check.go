package admin

import (
	"context"
	"net/http"
)

// CheckPolicy answers as ReplacePolicy would, and changes nothing.
func (c *Client) CheckPolicy(ctx context.Context, document []byte) (Response[Policy], error) {
	return send[Policy](ctx, c, http.MethodPost, "/v1/policies/check", document)
}
