package admin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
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

// ReplacePolicy puts a policy in force. The sidecar validates the document, which is its spec in JSON.
func (c *Client) ReplacePolicy(ctx context.Context, owner PolicyOwner, document []byte) (Response[Policy], error) {
	return c.sendPolicy(ctx, http.MethodPut, owner.path(), document)
}

// CheckPolicy answers as ReplacePolicy would, and changes nothing.
func (c *Client) CheckPolicy(ctx context.Context, document []byte) (Response[Policy], error) {
	return c.sendPolicy(ctx, http.MethodPost, "/v1/policies/check", document)
}

// firstLine is a place in JSON that a program wrote, and that the user has never seen.
var firstLine = regexp.MustCompile(` at line 1\b( column \d+)?`)

func (c *Client) sendPolicy(ctx context.Context, method, path string, document []byte) (Response[Policy], error) {
	answer, err := send[Policy](ctx, c, method, path, document)
	var refusal *Refusal
	if errors.As(err, &refusal) {
		refusal.Reason = firstLine.ReplaceAllString(refusal.Reason, "")
	}
	return answer, err
}
