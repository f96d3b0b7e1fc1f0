package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"memlane.io/memlane/operator/keyring"
)

// Certificates keeps the webhook's keyring in a Secret, and its public half in the webhook
// configuration. Each replica runs one; resource versions settle their races. The Secret is read
// through the API, because a mounted one can lag by over a minute.
type Certificates struct {
	// API must not be a cache, which would need the right to list every Secret.
	API           client.Client
	Secret        client.ObjectKey
	Configuration string
	Host          string
	Lifetime      time.Duration

	trusted atomic.Pointer[keyring.Ring]
}

// Start keeps the certificates current until ctx ends. In an outage, the last ones stay in service.
func (c *Certificates) Start(ctx context.Context) error {
	keyring.Keep(ctx, "the webhook's", c.sync)
	return nil
}

// NeedLeaderElection is false, since every replica serves the webhook.
func (c *Certificates) NeedLeaderElection() bool { return false }

// Ready is a readiness check: it passes once the API server has been told to trust this replica.
func (c *Certificates) Ready(*http.Request) error {
	_, err := c.Get(nil)
	return err
}

// Get is a tls.Config's GetCertificate.
func (c *Certificates) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	ring := c.trusted.Load()
	if ring == nil {
		return nil, errors.New("the webhook has no trusted certificate yet")
	}
	return ring.Serving(time.Now()).TLS(), nil
}

func (c *Certificates) sync(ctx context.Context) error {
	// Read before the Secret, so that a bundle older than the published one fails as a conflict.
	var configuration admissionregistrationv1.MutatingWebhookConfiguration
	if err := c.API.Get(ctx, client.ObjectKey{Name: c.Configuration}, &configuration); err != nil {
		return err
	}
	var last keyring.Ring
	if trusted := c.trusted.Load(); trusted != nil {
		last = *trusted
	}
	ring, err := keyring.Renew(ctx, c.API, c.Secret, last, keyring.Subject{Name: "memlane webhook", Hosts: []string{c.Host}}, c.Lifetime)
	if err != nil {
		return err
	}
	bundle, stale := ring.Bundle(), false
	for i := range configuration.Webhooks {
		target := &configuration.Webhooks[i].ClientConfig
		stale = stale || !bytes.Equal(target.CABundle, bundle)
		target.CABundle = bundle
	}
	if stale {
		if err := c.API.Update(ctx, &configuration); err != nil {
			return err
		}
		log.FromContext(ctx).Info("published the webhook's certificates", "count", len(ring))
	}
	c.trusted.Store(&ring)
	return nil
}
