package agent

import (
	"context"
	"sync"
	"time"
)

// settle bounds how often the nodes are read again, when many change at once.
const settle = 50 * time.Millisecond

// places tells any number of tasks that some node's replicas or gateway may have changed.
type places struct {
	mu   sync.Mutex
	next chan struct{}
}

// changed closes at the next change.
func (p *places) changed() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == nil {
		p.next = make(chan struct{})
	}
	return p.next
}

// follow passes nudges on until ctx ends.
func (p *places) follow(ctx context.Context, nudges <-chan struct{}) {
	for ; ctx.Err() == nil; pause(ctx, settle) {
		select {
		case <-nudges:
		case <-ctx.Done():
		}
		p.mu.Lock()
		if p.next != nil {
			close(p.next)
			p.next = nil
		}
		p.mu.Unlock()
	}
}
