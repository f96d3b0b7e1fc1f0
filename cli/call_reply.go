package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/renameio/v2"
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
// want of a place, and keeps its contents until all of the reply has come.
type destination struct {
	file *os.File
	// Nil for a device or a pipe, which is written as it is.
	draft *renameio.PendingFile
}

func openDestination(path string) (*destination, error) {
	d := &destination{}
	if path == "" {
		return d, nil
	}
	// Renaming would also replace a file that is read-only.
	old, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err == nil {
		if info, err := old.Stat(); err == nil && !info.Mode().IsRegular() {
			return &destination{file: old}, nil
		}
		_ = old.Close()
		path, err = filepath.EvalSymlinks(path)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil {
		d.draft, err = renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write --save: %w", err)
	}
	d.file = d.draft.File
	return d, nil
}

func (d *destination) fill(reply io.Reader) (int64, error) {
	written, err := io.Copy(d.file, reply)
	if err == nil && d.draft != nil {
		err = d.draft.CloseAtomicallyReplace()
	}
	return written, err
}

// close removes a draft that has not become the file.
func (d *destination) close() {
	if d.draft != nil {
		_ = d.draft.Cleanup()
	} else if d.file != nil {
		_ = d.file.Close()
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
