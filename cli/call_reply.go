package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// shownBytes is the most of a reply that a terminal gets.
const shownBytes = 1 << 20

// callReport is what -o json prints.
type callReport struct {
	ContentType string            `json:"contentType"`
	Bytes       int64             `json:"bytes"`
	Seconds     float64           `json:"seconds"`
	Metadata    map[string]string `json:"metadata"`
	// Without --save, a reply in JSON is the value, and any other is the data, in base64.
	Value json.RawMessage `json:"value,omitempty"`
	Data  []byte          `json:"data,omitempty"`
}

// destination is the file of --save. It is opened before the call, so that no reply is lost for
// want of a place, and keeps its contents until there is a reply.
type destination struct {
	file  *os.File
	isNew bool
}

func openDestination(path string) (*destination, error) {
	if path == "" {
		return &destination{}, nil
	}
	_, errStat := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot write --save: %w", err)
	}
	return &destination{file: file, isNew: errStat != nil}, nil
}

func (d *destination) fill(reply io.Reader) (int64, error) {
	_ = d.file.Truncate(0) // A device or a pipe has nothing to truncate.
	written, err := io.Copy(d.file, reply)
	if err = errors.Join(err, d.file.Close()); err == nil {
		d.file = nil
	}
	return written, err
}

func (d *destination) abandon() {
	if d.file == nil {
		return
	}
	_ = d.file.Close()
	if d.isNew {
		_ = os.Remove(d.file.Name())
	}
}

func showReply(cmd *cobra.Command, response *http.Response, saved *destination, output outputFormat, start time.Time) (err error) {
	out := cmd.OutOrStdout()
	report := callReport{ContentType: response.Header.Get("Content-Type"), Metadata: replyMetadata(response.Header)}
	switch {
	case saved.file != nil:
		report.Bytes, err = saved.fill(response.Body)
	case output == outputJSON:
		report.Data, err = io.ReadAll(response.Body)
		if report.Bytes = int64(len(report.Data)); report.ContentType == jsonType {
			report.Value, report.Data = report.Data, nil
		}
	case isTerminal(out):
		err = showOnTerminal(out, response.Body, report.ContentType)
	default:
		_, err = io.Copy(out, response.Body)
	}
	if err != nil {
		return fmt.Errorf("the call ran, but its reply was cut short: %w", err)
	}
	if report.Seconds = time.Since(start).Seconds(); output == outputJSON {
		return writeJSON(out, report)
	}
	return nil
}

func showOnTerminal(out io.Writer, reply io.Reader, contentType string) error {
	start, errStart := io.ReadAll(io.LimitReader(reply, shownBytes))
	more, errMore := io.Copy(io.Discard, reply)
	if err := cmp.Or(errStart, errMore); err != nil {
		return err
	}
	text := strings.TrimSuffix(string(start), "\n")
	if more > 0 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		text = fmt.Sprintf("The reply is %s of %s. To keep it, give --save FILE or redirect the output.", size(len(start)+int(more)), contentType)
	}
	_, err := fmt.Fprintln(out, printableLines(text))
	return err
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

func replyMetadata(headers http.Header) map[string]string {
	unescape := func(text string) string {
		plain, _ := url.PathUnescape(text) // What is not escaped is kept as it is.
		return cmp.Or(plain, text)
	}
	metadata := map[string]string{}
	for name, values := range headers {
		if key, found := strings.CutPrefix(name, metadataHeader); found {
			metadata[unescape(strings.ToLower(key))] = unescape(values[len(values)-1])
		}
	}
	return metadata
}

// refusal is the error in an answer from the bridge, the gateway or a proxy on the way.
func refusal(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // The status alone is an answer.
	var failure struct{ Error, Code string }
	if json.Unmarshal(body, &failure) != nil || failure.Error == "" {
		failure.Code, failure.Error = response.Status, string(body)
	}
	return errors.New(printableLines(failure.Code + ": " + strings.TrimSpace(failure.Error)))
}
