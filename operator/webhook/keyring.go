package webhook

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
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// clockSkew is how far the API server's clock may be behind the operator's.
const clockSkew = time.Hour

// keyring is the webhook's self-signed certificates, oldest first. The API server trusts them all.
// A successor joins when a third of the newest one's life is left, and takes over when a sixth is,
// so that it is trusted long before any replica serves it.
type keyring []keyPair

type keyPair struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
	parsed      tls.Certificate
}

// parseKeyring drops whatever cannot be read; renewal replaces it.
func parseKeyring(stored []byte) keyring {
	var pairs, usable keyring
	_ = json.Unmarshal(stored, &pairs)
	for _, pair := range pairs {
		var err error
		if pair.parsed, err = tls.X509KeyPair(pair.Certificate, pair.Key); err == nil {
			usable = append(usable, pair)
		}
	}
	return usable
}

// renewed has no certificate that is expired or for another host, and has a successor if one is due.
func (k keyring) renewed(host string, lifetime time.Duration, now time.Time) (keyring, error) {
	k = slices.DeleteFunc(slices.Clone(k), func(pair keyPair) bool {
		return pair.lifeLeft(now) <= 0 || pair.parsed.Leaf.VerifyHostname(host) != nil
	})
	if len(k) > 0 && k[len(k)-1].lifeLeft(now) > 1.0/3 {
		return k, nil
	}
	successor, err := issue(host, lifetime, now)
	return append(k, successor), err
}

// serving is the certificate to present. The keyring must not be empty.
func (k keyring) serving(now time.Time) *tls.Certificate {
	for i := range k {
		if k[i].lifeLeft(now) > 1.0/6 {
			return &k[i].parsed
		}
	}
	return &k[len(k)-1].parsed
}

func (k keyring) bundle() []byte {
	var bundle bytes.Buffer
	for _, pair := range k {
		bundle.Write(pair.Certificate)
	}
	return bundle.Bytes()
}

// lifeLeft falls from 1 at issue to 0 at expiry.
func (p keyPair) lifeLeft(now time.Time) float64 {
	leaf := p.parsed.Leaf
	return float64(leaf.NotAfter.Sub(now)) / float64(leaf.NotAfter.Sub(leaf.NotBefore.Add(clockSkew)))
}

func issue(host string, lifetime time.Duration, now time.Time) (pair keyPair, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "memlane webhook"},
		DNSNames:    []string{host},
		NotBefore:   now.Add(-clockSkew),
		NotAfter:    now.Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return pair, err
	}
	pair.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	if pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return pair, err
	}
	pair.parsed, err = tls.X509KeyPair(pair.Certificate, pair.Key)
	return pair, err
}
