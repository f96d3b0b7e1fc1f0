package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// SecretKey is where a Secret holds a ring.
	SecretKey = "keyring.v1.json"
	// syncInterval bounds the gap after something clears a published bundle, such as `kubectl replace`.
	syncInterval = 2 * time.Second
	syncTimeout  = 10 * time.Second
	// ShortestLifetime leaves each step of a rotation several syncs.
	ShortestLifetime = 30 * syncInterval
)

// Keep calls sync until ctx ends. Each replica of the operator does; resource versions settle their races.
func Keep(ctx context.Context, whose string, sync func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		attempt, cancel := context.WithTimeout(ctx, syncTimeout)
		defer cancel()
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return sync(attempt) })
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot keep "+whose+" certificates; `helm upgrade` restores the objects and rights that this needs")
		}
	}, syncInterval)
}

// Renew gives the ring in a Secret, after storing any change that is due. If the Secret was emptied it
// gets last back, which others may still present.
func Renew(ctx context.Context, api client.Client, name client.ObjectKey, last Ring, subject Subject, lifetime time.Duration) (Ring, error) {
	var secret corev1.Secret
	if err := api.Get(ctx, name, &secret); err != nil {
		return nil, err
	}
	ring := Parse(secret.Data[SecretKey])
	if len(ring) == 0 {
		ring = last
	}
	ring, err := ring.Renewed(subject, lifetime, time.Now())
	if err != nil {
		return nil, fmt.Errorf("cannot issue a certificate: %w", err)
	}
	stored, err := json.Marshal(ring)
	if err != nil || bytes.Equal(stored, secret.Data[SecretKey]) {
		return ring, err
	}
	secret.Data = map[string][]byte{SecretKey: stored}
	return ring, api.Update(ctx, &secret)
}
