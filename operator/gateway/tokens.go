package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	authentication "k8s.io/api/authentication/v1"
	"k8s.io/utils/lru"
)

const (
	// How long the API server's verdict stands, and so how long a revoked token still works.
	acceptedFor, refusedFor = time.Minute, 10 * time.Second
	// While the API server is away, a token that it accepted works for this long, if it does not expire.
	outageGrace    = time.Hour
	reviewPatience = 3 * time.Second
	tokensKept     = 4096
	longestToken   = 8 << 10
	// Of tokens not seen before, which anyone can make up.
	reviewsPerSecond, reviewBurst = 50, 500
)

var errTooManyTokens = errors.New("too many new tokens are arriving")

// Reviewer has the API server fill in a review's status.
type Reviewer func(context.Context, *authentication.TokenReview) error

type caller struct {
	namespace, serviceAccount string
	// Empty for a token that is bound to no pod.
	pod string
}

type verdict struct {
	caller
	refused           *refusal
	reviewed, recheck time.Time
}

// tokens says whose ServiceAccount token one is. It keeps digests, and never a token.
type tokens struct {
	audiences []string
	review    Reviewer
	now       func() time.Time
	// Apart, so that made-up tokens push out no real one.
	accepted, refused *lru.Cache
	reviews           singleflight.Group
	newTokens         *rate.Limiter
	complain          rate.Sometimes
}

func newTokens(audiences []string, review Reviewer) *tokens {
	return &tokens{
		audiences: audiences, review: review, now: time.Now, accepted: lru.New(tokensKept), refused: lru.New(tokensKept),
		newTokens: rate.NewLimiter(reviewsPerSecond, reviewBurst), complain: rate.Sometimes{Interval: time.Minute},
	}
}

func (t *tokens) unauthenticated(cause string) *refusal {
	return &refusal{http.StatusUnauthorized, "unauthenticated", fmt.Sprintf(
		"%s; send a ServiceAccount token with the audience %[2]s, from a projected volume or `kubectl create token NAME --audience %[2]s`",
		cause, t.audiences[0])}
}

func (t *tokens) identify(ctx context.Context, token string) (caller, *refusal) {
	if flaw := t.flawOf(token); flaw != "" {
		return caller{}, t.unauthenticated(flaw)
	}
	digest := sha256.Sum256([]byte(token))
	key := string(digest[:])
	if known, found := t.lookUp(key); found && t.now().Before(known.recheck) {
		return known.caller, known.refused
	}
	// Other requests share the review, so it outlives this one.
	fresh, err, _ := t.reviews.Do(key, func() (any, error) { return t.refresh(context.WithoutCancel(ctx), key, token) })
	if err != nil {
		t.complain.Do(func() { slog.Warn("cannot check a client's token", "error", err) })
		return caller{}, &refusal{http.StatusServiceUnavailable, "unavailable",
			"the gateway cannot have the API server check this token just now; try again, and see the node agent's log"}
	}
	return fresh.(verdict).caller, fresh.(verdict).refused
}

// flawOf reads a token's claims without verifying them, which is enough to refuse it. This is also
// what ends a remembered token when it expires.
func (t *tokens) flawOf(token string) string {
	const malformed = "the token is not a ServiceAccount's"
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 || len(token) > longestToken {
		return malformed
	}
	var claims struct {
		Audiences []string `json:"aud"`
		Expiry    int64    `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	switch {
	case err != nil || json.Unmarshal(payload, &claims) != nil:
		return malformed
	case !t.isForUs(claims.Audiences):
		return "the token is for another audience"
	case t.now().Unix() >= claims.Expiry:
		return "the token has expired"
	}
	return ""
}

func (t *tokens) isForUs(audiences []string) bool {
	return slices.ContainsFunc(audiences, func(audience string) bool { return slices.Contains(t.audiences, audience) })
}

func (t *tokens) lookUp(key string) (verdict, bool) {
	for _, kept := range []*lru.Cache{t.accepted, t.refused} {
		if known, found := kept.Get(key); found {
			return known.(verdict), true
		}
	}
	return verdict{}, false
}

func (t *tokens) refresh(ctx context.Context, key, token string) (verdict, error) {
	last, found := t.lookUp(key)
	if found && t.now().Before(last.recheck) {
		return last, nil
	}
	wasAccepted := found && last.refused == nil
	if !wasAccepted && !t.newTokens.AllowN(t.now(), 1) {
		return verdict{}, errTooManyTokens
	}
	ctx, cancel := context.WithTimeout(ctx, reviewPatience)
	defer cancel()
	review := &authentication.TokenReview{Spec: authentication.TokenReviewSpec{Token: token, Audiences: t.audiences}}
	if err := t.review(ctx, review); err != nil {
		if !wasAccepted || t.now().Sub(last.reviewed) > outageGrace {
			return verdict{}, err
		}
		last.recheck = t.now().Add(acceptedFor)
		t.accepted.Add(key, last)
		return last, nil
	}
	who, valid := t.callerOf(review.Status)
	fresh := verdict{caller: who, reviewed: t.now(), recheck: t.now().Add(acceptedFor)}
	if valid {
		t.accepted.Add(key, fresh)
		return fresh, nil
	}
	fresh.refused = t.unauthenticated("the API server does not accept the token as a ServiceAccount's, as when its pod or account was deleted")
	fresh.recheck = t.now().Add(refusedFor)
	t.accepted.Remove(key)
	t.refused.Add(key, fresh)
	return fresh, nil
}

func (t *tokens) callerOf(status authentication.TokenReviewStatus) (who caller, valid bool) {
	name, isAccount := strings.CutPrefix(status.User.Username, "system:serviceaccount:")
	// An authenticator that knows nothing of audiences accepts any, and names none.
	if !status.Authenticated || !isAccount || !t.isForUs(status.Audiences) {
		return caller{}, false
	}
	if pods := status.User.Extra["authentication.kubernetes.io/pod-name"]; len(pods) == 1 {
		who.pod = pods[0]
	}
	who.namespace, who.serviceAccount, valid = strings.Cut(name, ":")
	return who, valid
}
