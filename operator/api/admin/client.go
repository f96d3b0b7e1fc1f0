// Package admin is a client of the sidecar's admin API. Its types are generated from the
// sidecar's schema.
package admin

//go:generate go tool go-jsonschema --package admin --only-models --tags json --capitalization ID,UID,PID,CPU,DSA,GPU,NUMA,HTTP --output types.go ../../../sidecar/daemon/admin.schema.json

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"

	"memlane.io/memlane/operator/api/unixhttp"
)

// ErrNoSidecar means that nothing listens on the admin socket.
var ErrNoSidecar = errors.New("no sidecar is running")

// Refusal is a sidecar's answer that is not a success.
type Refusal struct{ Socket, Reason string }

func (r *Refusal) Error() string {
	return fmt.Sprintf("the sidecar at %s answered: %s", r.Socket, r.Reason)
}

// DefaultSocket is where applications connect when nothing else is said.
func DefaultSocket() string {
	if socket := os.Getenv("MEMLANE_SOCKET"); socket != "" {
		return socket
	}
	return UsualSocket()
}

// UsualSocket is the default one without $MEMLANE_SOCKET.
func UsualSocket() string {
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" {
		return filepath.Join(runtime, "memlane", "memlane.sock")
	}
	return fmt.Sprintf("/tmp/memlane-%d/memlane.sock", os.Geteuid())
}

// SocketBeside is the default admin socket of the sidecar whose applications connect at socket.
func SocketBeside(socket string) string {
	return filepath.Join(filepath.Dir(socket), "admin.sock")
}

// Client talks to one sidecar.
type Client struct {
	socket string
	http   http.Client
}

// NewClient returns a client of the sidecar whose admin socket is at the given path.
func NewClient(socket string) *Client {
	return &Client{socket: socket, http: http.Client{Transport: unixhttp.Transport(socket)}}
}

// Response is an answer, with the JSON that it came as. That keeps what a newer sidecar adds.
type Response[T any] struct {
	Value T
	JSON  json.RawMessage
}

// Status reports everything that the sidecar knows about its node.
func (c *Client) Status(ctx context.Context) (Response[Status], error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status")
}

// Calibrate measures the node again, and puts the result in force.
func (c *Client) Calibrate(ctx context.Context) (Response[Calibration], error) {
	return call[Calibration](ctx, c, http.MethodPost, "/v1/calibrate")
}

func call[T any](ctx context.Context, c *Client, method, path string) (Response[T], error) {
	return send[T](ctx, c, method, path, nil)
}

func send[T any](ctx context.Context, c *Client, method, path string, body []byte) (Response[T], error) {
	var answer Response[T]
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if answer.JSON, err = io.ReadAll(response.Body); err != nil {
		return answer, c.explain(err)
	}
	if err := json.Unmarshal(answer.JSON, &answer.Value); err != nil {
		return answer, fmt.Errorf("cannot read the answer from %s (%w); use a CLI of the sidecar's release", c.socket, err)
	}
	return answer, nil
}

// put sends body as JSON, and decodes the answer unless that is nil.
func (c *Client) put(ctx context.Context, path string, body, answer any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	response, err := c.open(ctx, http.MethodPut, path, text)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

// open returns a successful response, whose body the caller closes.
func (c *Client) open(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://sidecar"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.explain(err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	problem := Failure{Error: response.Status}
	_ = json.NewDecoder(response.Body).Decode(&problem) // The status stands in for a body that is not ours.
	return nil, &Refusal{c.socket, problem.Error}
}

func (c *Client) explain(err error) error {
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %s; start one with `memlane up`, or name its socket with --socket", ErrNoSidecar, c.socket)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("this user may not open %s; run as the sidecar's user or as root", c.socket)
	case errors.Is(err, syscall.EPROTOTYPE):
		return fmt.Errorf("%s is not an admin socket; if applications connect there, give it as --socket", c.socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the sidecar at %s did not answer in time; check that it is not stopped", c.socket)
	default:
		return fmt.Errorf("cannot reach the sidecar at %s: %w", c.socket, err)
	}
}
