package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	keyringKey = "keyring.v1.json"
	// syncInterval bounds the gap after something clears the caBundle, such as `kubectl replace`.
	syncInterval = 2 * time.Second
	syncTimeout  = 10 * time.Second
	// ShortestLifetime leaves each step of a rotation several syncs.
	ShortestLifetime = 30 * syncInterval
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

	trusted atomic.Pointer[keyring]
}

// Start keeps the certificates current until ctx ends. In an outage, the last ones stay in service.
func (c *Certificates) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		attempt, cancel := context.WithTimeout(ctx, syncTimeout)
		defer cancel()
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return c.sync(attempt) })
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot keep the webhook's certificates; `helm upgrade` restores the objects and rights that this needs")
		}
	}, syncInterval)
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
	return ring.serving(time.Now()), nil
}

func (c *Certificates) sync(ctx context.Context) error {
	// Read before the Secret, so that a bundle older than the published one fails as a conflict.
	var configuration admissionregistrationv1.MutatingWebhookConfiguration
	if err := c.API.Get(ctx, client.ObjectKey{Name: c.Configuration}, &configuration); err != nil {
		return err
	}
	ring, err := c.renew(ctx)
	if err != nil {
		return err
	}
	bundle, stale := ring.bundle(), false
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

// renew gives the stored keyring, after storing any change that is due.
func (c *Certificates) renew(ctx context.Context) (keyring, error) {
	var secret corev1.Secret
	if err := c.API.Get(ctx, c.Secret, &secret); err != nil {
		return nil, err
	}
	ring := parseKeyring(secret.Data[keyringKey])
	if last := c.trusted.Load(); len(ring) == 0 && last != nil {
		// The Secret was emptied, and other replicas still serve what it held.
		ring = *last
	}
	ring, err := ring.renewed(c.Host, c.Lifetime, time.Now())
	if err != nil {
		return nil, fmt.Errorf("cannot issue a certificate: %w", err)
	}
	stored, err := json.Marshal(ring)
	if err != nil || bytes.Equal(stored, secret.Data[keyringKey]) {
		return ring, err
	}
	secret.Data = map[string][]byte{keyringKey: stored}
	return ring, c.API.Update(ctx, &secret)
}
