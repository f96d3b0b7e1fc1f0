package webhook

import (
	"context"
	"net/http"
	"time"
)

// Drain lets a replica end without refusing a pod. Requests keep coming until every node has dropped
// its endpoint, and for longer on the connections that the API server keeps. That never repeats a
// request, so one sent just as this end closed its connection would fail.
type Drain struct {
	// Asked ends when the replica is told to stop.
	Asked context.Context
	Time  time.Duration
}

// Serve has the API server drop each connection that it uses during the drain. Doing so at all times
// would cycle through its ports, and stale NAT entries would then lead to replicas that have gone.
func (d Drain) Serve(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if d.Asked.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, request)
	})
}

// Over returns a context that ends when the drain has.
func (d Drain) Over() context.Context {
	over, end := context.WithCancel(context.WithoutCancel(d.Asked))
	context.AfterFunc(d.Asked, func() { time.AfterFunc(d.Time, end) })
	return over
}
