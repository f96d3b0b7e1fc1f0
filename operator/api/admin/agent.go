package admin

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// Questions is the stream of processes that wait to be identified. It ends when the sidecar does.
type Questions struct {
	response *http.Response
	decoder  *json.Decoder
}

// WatchIdentities opens the stream, which starts with the questions that are open.
func (c *Client) WatchIdentities(ctx context.Context) (*Questions, error) {
	response, err := c.open(ctx, http.MethodGet, "/v1/identities", nil) //nolint:bodyclose // Close does.
	if err != nil {
		return nil, err
	}
	return &Questions{response, json.NewDecoder(response.Body)}, nil
}

// Next waits for a question.
func (q *Questions) Next() (IdentityQuestion, error) {
	var question IdentityQuestion
	err := q.decoder.Decode(&question)
	return question, err
}

// Close ends the stream.
func (q *Questions) Close() error { return q.response.Body.Close() }

// AnswerIdentity says who the process of a question is, or why it may not connect.
func (c *Client) AnswerIdentity(ctx context.Context, id string, answer IdentityAnswer) error {
	return c.put(ctx, "/v1/identities/"+url.PathEscape(id), answer, nil)
}

// SetPodPolicies replaces every pod's own policy, and returns those that the sidecar refused.
func (c *Client) SetPodPolicies(ctx context.Context, policies []PodPolicy) ([]RefusedPolicy, error) {
	var refused []RefusedPolicy
	err := c.put(ctx, "/v1/policies/pods", append([]PodPolicy{}, policies...), &refused)
	return refused, err
}

// SetRemoteServices replaces what the sidecar knows of replicas on other nodes.
func (c *Client) SetRemoteServices(ctx context.Context, services []RemoteService) error {
	return c.put(ctx, "/v1/remote-services", RemoteServices{Services: append([]RemoteService{}, services...)}, nil)
}
