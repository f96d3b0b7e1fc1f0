package telemetry

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// ExportPath is where OTLP over HTTP posts metrics.
	ExportPath = "/v1/metrics"
	// ContentType is that of OTLP's protobuf encoding.
	ContentType = "application/x-protobuf"
	// Audience is what a node's token must be for. The API server refuses such a token, so the operator cannot use it.
	Audience = "memlane.io/telemetry"

	// largestExport is above what a sidecar at its own limit on series sends.
	largestExport = 64 << 20
	// A decoded export takes several times its size, so this much is decoded at once, or one larger export alone.
	decodedAtOnce = 8 << 20
	readAtOnce    = 4
	longestWait   = Step
)

// ErrNotANode means that a token is good, but is not a node agent's.
var ErrNotANode = errors.New("only memlane's node agents may report")

// ErrBadToken means that a token is missing or refused.
var ErrBadToken = errors.New("send a node agent's token for the audience " + Audience)

// Receiver is an OTLP/HTTP endpoint. It files an export under the node that its token is bound to.
type Receiver struct {
	store *Store
	// nodeOf fails with ErrBadToken or ErrNotANode if it has the answer, and otherwise if it has none.
	nodeOf            func(ctx context.Context, token string) (string, error)
	reading, decoding *semaphore.Weighted
}

// NewReceiver returns a receiver that learns from nodeOf whose a token is.
func NewReceiver(store *Store, nodeOf func(ctx context.Context, token string) (string, error)) *Receiver {
	return &Receiver{store, nodeOf, semaphore.NewWeighted(readAtOnce), semaphore.NewWeighted(decodedAtOnce)}
}

func (r *Receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	status, err := r.receive(w, request)
	w.Header().Set("Content-Type", ContentType)
	w.Header().Set(intervalHeader, r.store.Interval().String())
	w.WriteHeader(status)
	if err != nil {
		body, _ := proto.Marshal(&statuspb.Status{Message: strings.ToValidUTF8(err.Error(), "")}) // Valid text always encodes.
		_, _ = w.Write(body)
	}
}

func (r *Receiver) receive(w http.ResponseWriter, request *http.Request) (status int, err error) {
	arrived := time.Now()
	if request.Method != http.MethodPost || request.URL.Path != ExportPath {
		return http.StatusNotFound, errors.New("this port takes only POST " + ExportPath)
	}
	token, _ := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
	if token == "" {
		return http.StatusUnauthorized, ErrBadToken
	}
	ctx, cancel := context.WithTimeout(request.Context(), longestWait)
	defer cancel()
	node, err := r.nodeOf(ctx, token)
	switch {
	case errors.Is(err, ErrBadToken):
		return http.StatusUnauthorized, err
	case errors.Is(err, ErrNotANode):
		return http.StatusForbidden, err
	case err != nil:
		return http.StatusServiceUnavailable, err
	case request.Header.Get("Content-Type") != ContentType:
		return http.StatusUnsupportedMediaType, errors.New("send " + ContentType)
	}

	busy := errors.New("the operator is behind; if this lasts, give it more CPU")
	if r.reading.Acquire(ctx, 1) != nil {
		return http.StatusTooManyRequests, busy
	}
	defer r.reading.Release(1)
	// A node that stalls must not hold its place for long.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(longestWait))
	reader := inflaters.Get().(*inflater)
	defer inflaters.Put(reader)
	body, err := reader.read(request)
	if err != nil {
		return http.StatusBadRequest, fmt.Errorf("cannot read the export: %w", err)
	} else if len(body) > largestExport {
		return http.StatusRequestEntityTooLarge, fmt.Errorf("an export may have at most %d MiB", largestExport>>20)
	}
	weight := int64(min(len(body), decodedAtOnce))
	if r.decoding.Acquire(ctx, weight) != nil {
		return http.StatusTooManyRequests, busy
	}
	defer r.decoding.Release(weight)
	export, err := Decode(body)
	if err != nil {
		return http.StatusBadRequest, err
	}
	for _, resource := range export.GetResourceMetrics() {
		if claimed := resourceAttribute(resource, "k8s.node.name"); claimed != "" && claimed != node {
			return http.StatusForbidden, fmt.Errorf("this token is bound to the node %q, which may not report for %q", node, claimed)
		}
	}
	r.store.Add(node, export, arrived)
	return http.StatusOK, nil
}

// inflater is what reading an export needs, kept for the next one.
type inflater struct {
	gzip gzip.Reader
	body bytes.Buffer
}

var inflaters = sync.Pool{New: func() any { return new(inflater) }}

// read stops just past the largest export.
func (i *inflater) read(request *http.Request) ([]byte, error) {
	var body io.Reader = request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if err := i.gzip.Reset(body); err != nil {
			return nil, err
		}
		body = &i.gzip
	}
	i.body.Reset()
	_, err := i.body.ReadFrom(io.LimitReader(body, largestExport+1))
	return i.body.Bytes(), err
}
