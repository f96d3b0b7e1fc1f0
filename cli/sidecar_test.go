package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/admin"
)

// asCLI makes the test binary act as memlane, so that a test can signal and kill it.
const asCLI = "MEMLANE_TEST_AS_CLI"

func TestMain(m *testing.M) {
	if os.Getenv(asCLI) != "" {
		os.Exit(Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

// useBuiltSidecar puts bin/ on PATH, isolates the test, and returns its directory.
func useBuiltSidecar(t *testing.T) string {
	t.Helper()
	bin := must(filepath.Abs("../bin"))
	if _, err := os.Stat(filepath.Join(bin, sidecarProgram)); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip("bin/memlane-sidecar is not built; `make test-go` builds it")
	}
	t.Setenv("PATH", bin)
	return isolate(t)
}

// startUp runs `memlane up` until the test ends, and returns once it has printed its directions.
func startUp(t *testing.T, args ...string) (*exec.Cmd, string) {
	t.Helper()
	cli := exec.CommandContext(t.Context(), must(os.Executable()), append([]string{"up"}, args...)...)
	cli.Env = append(os.Environ(), asCLI+"=1")
	lines := bufio.NewScanner(must(cli.StdoutPipe()))
	if err := cli.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cli.Wait() })
	var printed string
	for !strings.Contains(printed, "Ctrl-C") {
		if !lines.Scan() {
			t.Fatalf("`memlane up` ended after %q", printed)
		}
		printed += lines.Text() + "\n"
	}
	return cli, printed
}

func TestUpRunsASidecarThatTheOtherCommandsFind(t *testing.T) {
	useBuiltSidecar(t)
	cli, printed := startUp(t, "--calibration", "off", "--hugepages", "off", "--memory", "64Mi")
	if want := "export MEMLANE_SOCKET='" + admin.DefaultSocket() + "'"; !strings.Contains(printed, want) {
		t.Errorf("%q lacks %q", printed, want)
	}
	if output, status := execute(t, "check"); status != 0 || !strings.Contains(output, "run `memlane calibrate`") {
		t.Errorf("check gave status %d:\n%s", status, output)
	}
	if output, status := execute(t, "calibrate"); status != 0 || !strings.Contains(output, "now in force") {
		t.Errorf("calibrate gave status %d:\n%s", status, output)
	}

	output, _ := execute(t, "status", "-o", "json")
	decoder := json.NewDecoder(strings.NewReader(output))
	decoder.DisallowUnknownFields()
	var status admin.Status
	if err := decoder.Decode(&status); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	if status.Pool.LimitBytes != 64<<20 || status.CalibrationSource != admin.CalibrationSourceMeasured {
		t.Errorf("unexpected status:\n%s", output)
	}

	if err := cli.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cli.Wait(); err != nil {
		t.Errorf("`memlane up` did not stop cleanly: %v", err)
	}
}

func TestAKilledUpLeavesNoSidecar(t *testing.T) {
	directory := useBuiltSidecar(t)
	socket := filepath.Join(directory, "it's", "app.sock")
	cli, printed := startUp(t, "--calibration", "off", "--socket", socket)
	if !strings.Contains(printed, `it'\''s/app.sock'`) {
		t.Errorf("the path is not quoted for a shell: %q", printed)
	}
	if output, status := execute(t, "status", "--socket", socket); status != 0 {
		t.Fatal(output)
	}
	if err := cli.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(socket); err != nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal("the sidecar is still there")
		}
	}
}

func TestUpPassesOnTheSidecarsRefusal(t *testing.T) {
	useBuiltSidecar(t)
	var complaint bytes.Buffer
	status := Run(t.Context(), []string{"up", "--memory", "lots"}, io.Discard, &complaint)
	if status != 2 || !strings.Contains(complaint.String(), "`lots` is not a size") {
		t.Errorf("status %d: %s", status, &complaint)
	}
}

func TestCalibratingWithoutASidecarServesTheNextOne(t *testing.T) {
	useBuiltSidecar(t)
	if output, status := execute(t, "calibrate"); status != 0 || !strings.Contains(output, "FIT ERROR") {
		t.Fatalf("status %d:\n%s", status, output)
	}
	startUp(t)
	if output, _ := execute(t, "status"); !strings.Contains(output, "Calibration  stored") {
		t.Error(output)
	}
}
