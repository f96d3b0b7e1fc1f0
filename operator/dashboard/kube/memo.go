package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"
)

// memo remembers the API server's answers for a while, and limits how fast strangers can have it asked.
type memo[T any] struct {
	answers *cache.LRUExpireCache
	asking  *rate.Limiter
}

func newMemo[T any](size int, perSecond rate.Limit) memo[T] {
	return memo[T]{cache.NewLRUExpireCache(size), rate.NewLimiter(perSecond, 5*int(perSecond))}
}

// get keeps only a digest of the question, which may be a secret. It does not remember an error.
func (m memo[T]) get(ctx context.Context, question string, ask func() (T, time.Duration, error)) (answer T, err error) {
	key := sha256.Sum256([]byte(question))
	if known, found := m.answers.Get(key); found {
		return known.(T), nil
	}
	var life time.Duration
	if err = m.asking.Wait(ctx); err == nil {
		answer, life, err = ask()
	}
	if err != nil {
		return answer, fmt.Errorf("cannot check access with the API server: %w; try again", err)
	}
	m.answers.Add(key, answer, life)
	return answer, nil
}
