package telemetry

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
)

// Compress makes an export ready for Send. Its repeated attributes shrink some twentyfold.
func Compress(export []byte) []byte {
	// Neither this level nor writing to memory can fail.
	var compressed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	_, _ = writer.Write(export)
	_ = writer.Close()
	return compressed.Bytes()
}

// Send posts a compressed export to the receiver at HOST:PORT, which says how often it wants one.
func Send(ctx context.Context, transport http.RoundTripper, address, token string, compressed []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+ExportPath, bytes.NewReader(compressed))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Content-Type", ContentType)
	request.Header.Set("Content-Encoding", "gzip")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, fmt.Errorf("cannot reach %s: %w", address, err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // The status says enough by itself.
	if response.StatusCode == http.StatusOK {
		interval, _ := time.ParseDuration(response.Header.Get(intervalHeader)) // Without one, it is the shortest.
		return min(max(interval, Step), longestInterval), nil
	}
	var refusal statuspb.Status
	_ = proto.Unmarshal(body, &refusal)
	return 0, fmt.Errorf("%s answered %s: %s", address, response.Status, refusal.GetMessage())
}
