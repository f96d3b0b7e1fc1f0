package admin

import (
	"context"
	"net/http"
	"net/url"
)

// PolicyOwner is the workload that a policy belongs to. Its zero value means the default policy.
type PolicyOwner struct{ Namespace, Workload string }

func (o PolicyOwner) path() string {
	if o == (PolicyOwner{}) {
		return "/v1/policies/default"
	}
	return "/v1/policies/workloads/" + url.PathEscape(o.Namespace) + "/" + url.PathEscape(o.Workload)
}

// Policies lists the default policy and each workload's own.
func (c *Client) Policies(ctx context.Context) (Response[PolicyList], error) {
	return call[PolicyList](ctx, c, http.MethodGet, "/v1/policies")
}

// ReplacePolicy puts a policy in force. The document is YAML or JSON, and the sidecar validates it.
func (c *Client) ReplacePolicy(ctx context.Context, owner PolicyOwner, document []byte) (Response[Policy], error) {
	return send[Policy](ctx, c, http.MethodPut, owner.path(), document)
}

// CheckPolicy answers as ReplacePolicy would, and changes nothing.
func (c *Client) CheckPolicy(ctx context.Context, document []byte) (Response[Policy], error) {
	return send[Policy](ctx, c, http.MethodPost, "/v1/policies/check", document)
}
