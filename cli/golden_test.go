package cli

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"memlane.io/memlane/operator/api/admin"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden files")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// isolate gives the test a socket and a state directory of its own, and returns their directory.
func isolate(t *testing.T) string {
	t.Helper()
	//nolint:usetesting // t.TempDir includes the test's name, which can be too long for a socket.
	directory := must(os.MkdirTemp("", "memlane"))
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	t.Setenv("MEMLANE_SOCKET", filepath.Join(directory, "memlane.sock"))
	t.Setenv("MEMLANE_ADMIN_SOCKET", "")
	t.Setenv("XDG_STATE_HOME", directory)
	return directory
}

// execute returns what the command printed on both streams, and its status.
func execute(t *testing.T, args ...string) (string, int) {
	t.Helper()
	var output bytes.Buffer
	status := Run(t.Context(), args, &output, &output)
	return output.String(), status
}

// replay answers on the admin socket with a made-up status, for states that are hard to arrange.
func replay(t *testing.T, status []byte) {
	t.Helper()
	var parts struct{ Calibration json.RawMessage }
	if err := json.Unmarshal(status, &parts); err != nil {
		t.Fatal(err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(status) })
	routes.HandleFunc("POST /v1/calibrate", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(parts.Calibration) })
	server := &http.Server{Handler: routes}
	listener := must(net.Listen("unix", admin.SocketBeside(admin.DefaultSocket())))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

func TestWhatUsersReadMatchesTheGoldenFiles(t *testing.T) {
	for _, c := range []struct{ golden, sidecar, command string }{
		{"status-busy", "busy", "status --channels"},
		{"status-troubled", "troubled", "status"},
		{"status-absent", "", "status"},
		{"status-bad-format", "", "status -o yaml"},
		{"check-busy", "busy", "check"},
		{"check-troubled", "troubled", "check"},
		{"check-absent", "", "check"},
		{"check-absent-json", "", "check -o json"},
		{"calibrate", "busy", "calibrate --samples"},
		{"calibrate-model", "troubled", "calibrate"},
		{"version", "troubled", "version"},
		{"version-json", "troubled", "version -o json"},
		{"version-absent", "", "version"},
		{"mistyped-command", "", "staus"},
		{"mistyped-benchmark", "", "bench icp"},
	} {
		t.Run(c.golden, func(t *testing.T) {
			directory := isolate(t)
			if c.sidecar != "" {
				madeUp := must(os.ReadFile(filepath.Join("testdata", c.sidecar+".json")))
				replay(t, bytes.ReplaceAll(madeUp, []byte("RELEASE"), []byte(version)))
			}
			output, status := execute(t, strings.Fields(c.command)...)
			output = strings.NewReplacer(directory, "/run/memlane", version, "X.Y.Z").Replace(output)
			got := fmt.Sprintf("$ memlane %s\n%s[exit status %d]\n", c.command, output, status)

			compareWithGolden(t, c.golden, got)
		})
	}
}

func compareWithGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *updateGolden {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want := string(must(os.ReadFile(path))); got != want {
		t.Errorf("got:\n%s\nwant:\n%s\nIf that is meant, run `go test ./cli -update`.", got, want)
	}
}

func TestJSONKeepsKeysThatANewerSidecarAdds(t *testing.T) {
	isolate(t)
	replay(t, []byte(`{"future":{"count":9007199254740993}}`))
	output, _ := execute(t, "status", "-o", "json")
	if want := "{\n  \"future\": {\n    \"count\": 9007199254740993\n  }\n}\n"; output != want {
		t.Errorf("got %q, want %q", output, want)
	}
}

func TestANameCannotMoveTheCursor(t *testing.T) {
	isolate(t)
	replay(t, []byte(`{"pods":[{"namespace":"a","name":"b\u001b[2J\tc\nd"}]}`))
	if output, _ := execute(t, "status"); !strings.Contains(output, "a/b\uFFFD[2J\uFFFDc\uFFFDd") {
		t.Errorf("control characters were not replaced: %q", output)
	}
}

func TestSizesAreRoundedIntoTheRightUnit(t *testing.T) {
	for bytes, want := range map[int]string{0: "0", 1023: "1023B", 1536: "1.5Ki", 1<<20 - 1: "1Mi", 8 << 30: "8Gi"} {
		if got := size(bytes); got != want {
			t.Errorf("size(%d) = %q, want %q", bytes, got, want)
		}
	}
}

func TestTheVersionIsTheWorkspaceVersion(t *testing.T) {
	workspace := regexp.MustCompile(`(?m)^version = "(.*)"`).FindSubmatch(must(os.ReadFile("../Cargo.toml")))
	if string(workspace[1]) != version {
		t.Errorf("Cargo.toml has %s, and version.go has %s", workspace[1], version)
	}
}
