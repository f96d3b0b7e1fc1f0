// Package keyring issues certificates and rotates them without a gap in trust.
package keyring

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// clockSkew is how far a verifier's clock may be behind the operator's.
const clockSkew = time.Hour

// Ring is certificates for one subject, oldest first. Verifiers trust them all. A successor joins
// when a third of the newest one's life is left, and takes over when a sixth is, so that it is
// trusted long before anyone presents it.
type Ring []Pair

// Pair is a certificate and its key, in PEM.
type Pair struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
	// Authority signed this certificate and no other: its key was never stored. Without one, the
	// certificate signed itself.
	Authority []byte `json:"authority,omitempty"`
	parsed    tls.Certificate
}

// Subject is what a ring's certificates are for.
type Subject struct {
	Name  string
	Hosts []string
	// Mutual certificates also identify a client.
	Mutual bool
}

// Parse drops whatever cannot be read; renewal replaces it.
func Parse(stored []byte) Ring {
	var pairs, usable Ring
	_ = json.Unmarshal(stored, &pairs)
	for _, pair := range pairs {
		var err error
		if pair.parsed, err = tls.X509KeyPair(pair.Certificate, pair.Key); err == nil {
			usable = append(usable, pair)
		}
	}
	return usable
}

// Renewed has no certificate that is expired or lacks a host, and has a successor if one is due.
func (r Ring) Renewed(subject Subject, lifetime time.Duration, now time.Time) (Ring, error) {
	r = slices.DeleteFunc(slices.Clone(r), func(pair Pair) bool {
		return pair.lifeLeft(now) <= 0 ||
			slices.ContainsFunc(subject.Hosts, func(host string) bool { return pair.parsed.Leaf.VerifyHostname(host) != nil })
	})
	if len(r) > 0 && r[len(r)-1].lifeLeft(now) > 1.0/3 {
		return r, nil
	}
	successor, err := issue(subject, lifetime, now)
	return append(r, successor), err
}

// Serving is the pair to present. The ring must not be empty.
func (r Ring) Serving(now time.Time) *Pair {
	for i := range r {
		if r[i].lifeLeft(now) > 1.0/6 {
			return &r[i]
		}
	}
	return &r[len(r)-1]
}

// Bundle is what a verifier must trust, in PEM.
func (r Ring) Bundle() []byte {
	var bundle bytes.Buffer
	for _, pair := range r {
		if pair.Authority != nil {
			bundle.Write(pair.Authority)
		} else {
			bundle.Write(pair.Certificate)
		}
	}
	return bundle.Bytes()
}

// TLS is the pair as crypto/tls takes it.
func (p *Pair) TLS() *tls.Certificate { return &p.parsed }

// lifeLeft falls from 1 at issue to 0 at expiry.
func (p *Pair) lifeLeft(now time.Time) float64 {
	leaf := p.parsed.Leaf
	return float64(leaf.NotAfter.Sub(now)) / float64(leaf.NotAfter.Sub(leaf.NotBefore.Add(clockSkew)))
}

// issue makes an authority for the one certificate, because BoringSSL, and so gRPC, trusts only
// authorities, and tells them apart by name.
func issue(subject Subject, lifetime time.Duration, now time.Time) (pair Pair, err error) {
	authorityKey, authorityErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(authorityErr, err); err != nil {
		return pair, err
	}
	authority := &x509.Certificate{
		Subject:   pkix.Name{CommonName: subject.Name + " authority", SerialNumber: rand.Text()},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
		// Python's strict verification wants the two certificates linked by this.
		SubjectKeyId: []byte(rand.Text()[:20]),
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: subject.Name}, DNSNames: subject.Hosts,
		NotBefore: authority.NotBefore, NotAfter: authority.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if subject.Mutual {
		leaf.ExtKeyUsage = append(leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	sign := func(template *x509.Certificate, holder *ecdsa.PrivateKey) ([]byte, error) {
		signed, err := x509.CreateCertificate(rand.Reader, template, authority, holder.Public(), authorityKey)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), err
	}
	if pair.Authority, err = sign(authority, authorityKey); err != nil {
		return pair, err
	}
	if pair.Certificate, err = sign(leaf, key); err != nil {
		return pair, err
	}
	if pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return pair, err
	}
	pair.parsed, err = tls.X509KeyPair(pair.Certificate, pair.Key)
	return pair, err
}
