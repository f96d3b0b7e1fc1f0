package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	authentication "k8s.io/api/authentication/v1"
)

// desk is tokens with a clock, and an API server that gives status to every token but those that end in "junk".
type desk struct {
	*tokens
	t       *testing.T
	clock   time.Time
	status  authentication.TokenReviewStatus
	outage  error
	reviews int
}

func newDesk(t *testing.T) *desk {
	d := &desk{t: t, clock: time.Now(), status: authentication.TokenReviewStatus{
		Authenticated: true, Audiences: []string{"memlane"}, User: authentication.UserInfo{Username: "system:serviceaccount:vision:seer"},
	}}
	d.tokens = newTokens([]string{"memlane"}, func(_ context.Context, review *authentication.TokenReview) error {
		if d.reviews++; !strings.HasSuffix(review.Spec.Token, "junk") {
			review.Status = d.status
		}
		return d.outage
	})
	d.now = func() time.Time { return d.clock }
	return d
}

func (d *desk) token(audience string, life time.Duration, signature string) string {
	claims := fmt.Appendf(nil, `{"aud": [%q], "exp": %d}`, audience, d.clock.Add(life).Unix())
	return "header." + base64.RawURLEncoding.EncodeToString(claims) + "." + signature
}

// expect lets time pass, and then wants the caller or the refusal to hold some text.
func (d *desk) expect(after time.Duration, token, want string, reviews int) {
	d.t.Helper()
	d.clock = d.clock.Add(after)
	who, refused := d.identify(d.t.Context(), token)
	if got := fmt.Sprint(who, refused); !strings.Contains(got, want) || d.reviews != reviews {
		d.t.Errorf("got %s after %d reviews, want %q after %d", got, d.reviews, want, reviews)
	}
}

const accepted = "{vision seer } <nil>"

func TestAVerdictStandsForAMinuteAndNeverPastExpiry(t *testing.T) {
	d := newDesk(t)
	short, long := d.token("memlane", 30*time.Second, "a"), d.token("memlane", time.Hour, "b")
	var crowd sync.WaitGroup
	for range 50 {
		crowd.Go(func() { d.identify(t.Context(), short) })
	}
	crowd.Wait()
	d.expect(0, short, accepted, 1)
	d.expect(0, long, accepted, 2)
	d.expect(31*time.Second, short, "expired", 2)
	d.status.Authenticated = false
	d.expect(0, long, accepted, 2)
	d.expect(30*time.Second, long, "does not accept", 3)
	d.expect(time.Second, long, "does not accept", 3)
	d.outage = errors.New("down")
	d.expect(time.Minute, long, "503", 4)
}

func TestWhatIsPlainlyNotOurTokenCostsNoReview(t *testing.T) {
	d := newDesk(t)
	for token, want := range map[string]string{
		"word": "not a ServiceAccount's", "a.b.c": "not a ServiceAccount's", "a.e30.c": "another audience",
		d.token("https://kubernetes.default.svc", time.Hour, "a"):  "another audience",
		d.token("memlane", time.Hour, strings.Repeat("a", 10_000)): "not a ServiceAccount's",
	} {
		d.expect(0, token, want, 0)
	}
}

func TestOnlyAServiceAccountWithOurAudienceIsACaller(t *testing.T) {
	for _, change := range []func(*authentication.TokenReviewStatus){
		func(status *authentication.TokenReviewStatus) { status.Audiences = nil },
		func(status *authentication.TokenReviewStatus) { status.User.Username = "vision:seer" },
		func(status *authentication.TokenReviewStatus) { status.User.Username = "system:serviceaccount:vision" },
	} {
		d := newDesk(t)
		change(&d.status)
		d.expect(0, d.token("memlane", time.Hour, "a"), "401", 1)
	}
}

func TestAKnownTokenOutlastsAnOutageForAnHour(t *testing.T) {
	d := newDesk(t)
	known := d.token("memlane", 24*time.Hour, "a")
	d.expect(0, known, accepted, 1)
	d.outage = errors.New("down")
	d.expect(59*time.Minute, known, accepted, 2)
	d.expect(time.Second, known, accepted, 2)
	d.expect(0, d.token("memlane", time.Hour, "new"), "503", 3)
	d.expect(2*time.Minute, known, "503", 4)
}

func TestAFloodOfMadeUpTokensSparesTheAPIServerAndKnownCallers(t *testing.T) {
	d := newDesk(t)
	known := d.token("memlane", time.Hour, "a")
	d.expect(0, known, accepted, 1)
	const seconds = 100
	for i := range 200 * seconds {
		d.clock = d.clock.Add(5 * time.Millisecond)
		d.identify(t.Context(), d.token("memlane", time.Hour, fmt.Sprint(i, "junk")))
	}
	if d.reviews > reviewBurst+1+seconds*reviewsPerSecond || d.refused.Len() > tokensKept {
		t.Errorf("it caused %d reviews, and %d verdicts are kept", d.reviews, d.refused.Len())
	}
	d.expect(0, known, accepted, d.reviews+1)
}
