package cli

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func writeTestFile(t *testing.T, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCallReachesTheLocalBridgeAndKeepsAnOldFileWhenItFails(t *testing.T) {
	directory := useBuiltSidecar(t)
	startUp(t, "--calibration", "off")
	old, fresh := writeTestFile(t, directory, "old", "kept"), filepath.Join(directory, "fresh")
	for _, save := range []string{old, fresh} {
		output, status := execute(t, "call", "nobody", "op", "--data", "x", "--save", save)
		if want := "unavailable: no replica of default/nobody"; status != 1 || !strings.Contains(output, want) {
			t.Errorf("status %d, and %q lacks %q", status, output, want)
		}
	}
	if _, err := os.Stat(fresh); err == nil || string(must(os.ReadFile(old))) != "kept" {
		t.Error("a failed call left a file, or changed one")
	}
}

func TestASavedReplyReplacesAFileWholeOrNotAtAll(t *testing.T) {
	directory := t.TempDir()
	path, link := writeTestFile(t, directory, "labels", "old"), filepath.Join(directory, "link")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		to    string
		reply io.Reader
		want  string
	}{
		{path, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)), "old"},
		{os.DevNull, strings.NewReader("lost"), "old"},
		{link, strings.NewReader("new"), "new"},
	} {
		saved := must(openDestination(c.to))
		_, _ = saved.fill(c.reply)
		saved.close()
		got, mode, files := string(must(os.ReadFile(path))), must(os.Stat(path)).Mode(), must(os.ReadDir(directory))
		if got != c.want || mode != 0o600 || len(files) != 2 {
			t.Errorf("saving to %s left %q with mode %v, among %v", c.to, got, mode, files)
		}
	}
}

func TestCallSendsATokenAndATypedPayloadToAGateway(t *testing.T) {
	directory := isolate(t)
	t.Setenv("KUBECONFIG", filepath.Join(directory, "none"))
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen := []string{r.RequestURI, string(must(io.ReadAll(r.Body)))}
		for _, name := range []string{"Authorization", "Content-Type", "Content-Length", "X-Memlane-Timeout"} {
			seen = append(seen, r.Header.Get(name))
		}
		w.Header().Set("Content-Type", jsonType)
		w.Header().Set("X-Memlane-Meta-%4eote", r.Header.Get("X-Memlane-Meta-%4eote"))
		_ = json.NewEncoder(w).Encode(strings.Join(seen, " "))
	}))
	defer gateway.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})
	output, status := execute(t, "call", "detector", "a/b?", "-n", "vision", "-o", "json", "--timeout", "1m",
		"--data", "@"+writeTestFile(t, directory, "t.feather", "ARROW1.."), "-m", "Note=é\r\n=%", "--gateway", gateway.URL,
		"--token-file", writeTestFile(t, directory, "token", "\ufeffsecret\r\n"), "--ca-file", writeTestFile(t, directory, "ca", "\ufeff"+string(authority)))
	var report callReport
	if err := json.Unmarshal([]byte(output), &report); err != nil || status != 0 {
		t.Fatalf("status %d: %s", status, output)
	}
	want := `"/v1/vision/detector/a%2Fb%3F ARROW1.. Bearer secret application/vnd.apache.arrow.file 8 60000000000ns"`
	if string(report.Value) != want || report.Metadata["Note"] != "é\r\n=%" {
		t.Error(output)
	}
}

func TestCallRefusesBadArgumentsBeforeCalling(t *testing.T) {
	directory := isolate(t)
	for arguments, want := range map[string]string{
		"--data @" + directory:            "is a directory",
		"--data @" + directory + "/none":  "no such file",
		"--save " + directory + "/none/x": "cannot write --save",
		"--type csv":                      "use bytes, npy, arrow or json",
		"-m key":                          "KEY=VALUE",
		"--gateway host:80":               "is no URL",
		"--local --gateway http://host":   "[gateway local] were all set",
	} {
		output, status := execute(t, append([]string{"call", "a", "b"}, strings.Fields(arguments)...)...)
		if status != 1 || !strings.Contains(output, want) {
			t.Errorf("%s gave status %d: %s", arguments, status, output)
		}
	}
}

func TestAReplyCannotMoveTheCursor(t *testing.T) {
	for reply, want := range map[string]string{
		"a\x1b[2J\nb\n": "a\uFFFD[2J\nb\n",
		"\x93NUMPY":     "The reply is 6B of some/type. To keep it, give --save FILE or redirect the output.\n",
	} {
		var shown strings.Builder
		if err := showOnTerminal(&shown, strings.NewReader(reply), "some/type"); err != nil || shown.String() != want {
			t.Errorf("got %q and %v, want %q", &shown, err, want)
		}
	}
}
