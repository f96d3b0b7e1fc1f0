package gatewaytest

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
)

// Seen is what a sink answers.
type Seen struct {
	Node, Socket, Protocol string
	Header                 http.Header
	Bytes                  int64
}

// StartSink puts a server that discards each body in the sidecar's place. It is the least that could
// stand there, and shows what Envoy passes on.
func (n *Node) StartSink() (stop func(), err error) {
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		seen := Seen{n.Name, request.Context().Value(http.LocalAddrContextKey).(net.Addr).String(), request.Proto, request.Header, 0}
		// io.Discard would read 8 KiB at a time, which is slower than the bridge.
		buffer := make([]byte, min(max(request.ContentLength, 4<<10), 1<<20))
		for {
			count, err := request.Body.Read(buffer)
			if seen.Bytes += int64(count); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return
			}
		}
		_ = json.NewEncoder(w).Encode(seen) // The caller sees a broken answer.
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	for _, socket := range []string{"http.sock", "peer.sock"} {
		listener, err := net.Listen("unix", n.Path(socket))
		if err != nil {
			return nil, errors.Join(err, server.Close())
		}
		go func() { _ = server.Serve(listener) }()
	}
	return func() { server.Close() }, nil
}
