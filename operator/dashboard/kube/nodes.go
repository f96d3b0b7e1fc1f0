package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/telemetry"
)

const (
	// nodeNameKey is where the API server gives the node of the pod that a token is bound to.
	nodeNameKey = "authentication.kubernetes.io/node-name"
	// agentLife is how long a deleted agent's token still serves. A thousand nodes then cost 8 reviews a second.
	agentLife = 2 * time.Minute
)

// NodeTokens returns what a telemetry.Receiver asks whose a token is. agent is the agents' user name.
func NodeTokens(api client.Writer, agent string) func(ctx context.Context, token string) (string, error) {
	reviews := newMemo[*authenticationv1.UserInfo](16384, 200)
	return func(ctx context.Context, token string) (string, error) {
		user, err := reviews.get(ctx, token, func() (*authenticationv1.UserInfo, time.Duration, error) {
			user, err := reviewToken(ctx, api, token, telemetry.Audience)
			if user == nil {
				return nil, answerLife, err
			}
			return user, agentLife, err
		})
		switch {
		case err != nil:
			return "", err
		case user == nil:
			return "", telemetry.ErrBadToken
		case user.Username != agent:
			return "", fmt.Errorf("%w, and this is %s", telemetry.ErrNotANode, user.Username)
		case len(user.Extra[nodeNameKey]) != 1:
			return "", fmt.Errorf("%w, and this token is bound to no node", telemetry.ErrNotANode)
		}
		return user.Extra[nodeNameKey][0], nil
	}
}

// reviewToken is nil for a token that is refused. With no audience, the token must be for the API server.
func reviewToken(ctx context.Context, api client.Writer, token string, audiences ...string) (*authenticationv1.UserInfo, error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	if err := api.Create(ctx, review); err != nil || !review.Status.Authenticated {
		return nil, err
	}
	// An authenticator that knows nothing of audiences accepts a token for any.
	if slices.ContainsFunc(audiences, func(audience string) bool { return !slices.Contains(review.Status.Audiences, audience) }) {
		return nil, nil
	}
	user := review.Status.User
	return &user, nil
}
