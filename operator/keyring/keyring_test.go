package keyring

import (
	"crypto/x509"
	"encoding/json"
	"testing"
	"time"
)

const (
	host     = "memlane-operator.memlane-system.svc"
	day      = 24 * time.Hour
	lifetime = 90 * day
)

// renewStored goes through the stored form, as each sync does.
func renewStored(t *testing.T, ring Ring, host string, now time.Time) Ring {
	t.Helper()
	stored, _ := json.Marshal(ring)
	renewed, err := Parse(stored).Renewed(Subject{Name: "test", Hosts: []string{host}}, lifetime, now)
	if err != nil {
		t.Fatal(err)
	}
	return renewed
}

func verify(served, published Ring, host string, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(published.Bundle())
	_, err := served.Serving(now).TLS().Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now})
	return err
}

func TestRotationLeavesNoGapThoughEitherSideLagsByAWeek(t *testing.T) {
	start := time.Now()
	history := []Ring{renewStored(t, nil, host, start)}
	served := map[string]bool{}
	for days := 1; days <= 365; days++ {
		now := start.Add(time.Duration(days) * day)
		current, lagging := renewStored(t, history[days-1], host, now), history[max(0, days-7)]
		history = append(history, current)
		if err := verify(current, lagging, host, now); err != nil {
			t.Fatalf("day %d, with an old bundle: %v", days, err)
		}
		if err := verify(lagging, current, host, now); err != nil {
			t.Fatalf("day %d, with an old replica: %v", days, err)
		}
		if len(current) > 2 {
			t.Fatalf("day %d: %d certificates are trusted", days, len(current))
		}
		served[current.Serving(now).TLS().Leaf.SerialNumber.String()] = true
	}
	if len(served) != 6 {
		t.Errorf("a year took %d certificates, want one each 60 days", len(served))
	}
}

func TestAnUnusableKeyringIsReplaced(t *testing.T) {
	now := time.Now()
	for name, ring := range map[string]Ring{
		"expired":          renewStored(t, nil, host, now.Add(-2*lifetime)),
		"for another host": renewStored(t, nil, "other.svc", now),
		"corrupt":          {{Certificate: []byte("junk")}},
	} {
		ring = renewStored(t, ring, host, now)
		if err := verify(ring, ring, host, now.Add(-clockSkew/2)); err != nil || len(ring) != 1 {
			t.Errorf("%s: %d certificates, %v", name, len(ring), err)
		}
	}
}
