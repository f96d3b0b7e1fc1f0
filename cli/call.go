package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	metadataHeader = "X-Memlane-Meta-"
	// answerGrace lets the bridge's own error for a missed deadline arrive first.
	answerGrace = 5 * time.Second
)

type callFlags struct {
	data, form, save string
	metadata         []string
	timeout          time.Duration
}

func newCallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call SERVICE OPERATION",
		Short: "Call a service over HTTP, and print or save its reply",
		Long: `Calls SERVICE, which is NAME or NAMESPACE/NAME, and writes the reply to standard output.
In a cluster, the call goes through the gateway under a ServiceAccount's identity.`,
		Example: `  memlane call detector infer --data @batch.npy --save labels.npy
  memlane call search query --data '{"text": "cats"}' --type json
  memlane call vision/detector infer --data @batch.npy -n ingest --service-account loader
  cat frame.jpg | memlane call decoder decode --data @- > frame.npy`,
		Args: cobra.ExactArgs(2),
	}
	var flags callFlags
	cmd.Flags().StringVarP(&flags.data, "data", "d", "", "the payload: text, @FILE, or @- for standard input")
	cmd.Flags().StringVar(&flags.form, "type", "", "what the payload is: bytes, npy, arrow or json (default by the file's extension, else bytes)")
	cmd.Flags().StringVar(&flags.save, "save", "", "write the reply to this file")
	cmd.Flags().StringArrayVarP(&flags.metadata, "metadata", "m", nil, "KEY=VALUE for the handler; repeat it for more")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "the call's deadline, such as 30s (default none)")
	way, output := addCallWayFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		headers, err := flags.headers()
		if err != nil {
			return err
		}
		payload, err := openPayload(flags.data, flags.form, cmd.InOrStdin())
		if err != nil {
			return err
		}
		defer payload.close()
		destination, err := openDestination(flags.save)
		if err != nil {
			return err
		}
		defer destination.close()
		door, err := way.open(ctx)
		if err != nil {
			return err
		}
		if flags.timeout > 0 {
			defer time.AfterFunc(flags.timeout+answerGrace, cancel).Stop()
		}
		start := time.Now()
		response, err := door.post(ctx, args[0], args[1], headers, payload)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		return showReply(cmd, response, destination, *output, start)
	}
	return cmd
}

func (f *callFlags) headers() (http.Header, error) {
	headers := http.Header{}
	for _, pair := range f.metadata {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair || key == "" {
			return nil, fmt.Errorf("--metadata %q is not KEY=VALUE", pair)
		}
		headers.Add(metadataHeader+escapeKey(key), url.PathEscape(value))
	}
	if f.timeout < 0 {
		return nil, errors.New("--timeout is negative; give a duration such as 30s")
	} else if f.timeout > 0 {
		headers.Set("X-Memlane-Timeout", fmt.Sprintf("%dns", f.timeout.Nanoseconds()))
	}
	return headers, nil
}

// escapeKey also escapes capitals, which a header's name would lose.
func escapeKey(key string) string {
	var escaped strings.Builder
	for _, b := range []byte(key) {
		if strings.IndexByte("abcdefghijklmnopqrstuvwxyz0123456789-_.", b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}

// post makes the call. Any answer but a reply is an error.
func (d *door) post(ctx context.Context, service, operation string, headers http.Header, payload *payload) (*http.Response, error) {
	namespace, name, isQualified := strings.Cut(service, "/")
	if !isQualified {
		namespace, name = d.namespace, service
	}
	address := strings.Join([]string{d.url, "v1", url.PathEscape(namespace), url.PathEscape(name), url.PathEscape(operation)}, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, payload.body)
	if err != nil {
		return nil, err
	}
	request.Header, request.ContentLength = headers, payload.length
	headers.Set("Content-Type", payload.contentType)
	if payload.length != 0 {
		headers.Set("Expect", "100-continue")
	}
	if d.token != "" {
		headers.Set("Authorization", "Bearer "+d.token)
	}
	// A client would follow redirects, and so could make the call twice.
	d.transport.ExpectContinueTimeout, d.transport.DisableCompression = time.Minute, true
	response, err := d.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w; the call may have run", d.name, cmp.Or(ctx.Err(), err))
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()
		return nil, refusal(response)
	}
	return response, nil
}
