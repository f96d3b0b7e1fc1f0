package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[0-9:]+Z`)

// transcript runs commands, and gives what a terminal would show.
func transcript(t *testing.T, commands ...string) string {
	t.Helper()
	var shown []string
	for _, command := range commands {
		output, status := execute(t, strings.Fields(command)...)
		shown = append(shown, fmt.Sprintf("$ memlane %s\n%s[exit status %d]\n", command, output, status))
	}
	return timestamp.ReplaceAllString(strings.ReplaceAll(strings.Join(shown, "\n"), version, "X.Y.Z"), "TIME")
}

// withoutSidecar leaves the kubeconfig as the only place to go.
func withoutSidecar(t *testing.T) {
	t.Helper()
	t.Setenv("XDG_RUNTIME_DIR", isolate(t))
	t.Setenv("MEMLANE_SOCKET", "")
}

func TestWhatUsersReadOfAClusterMatchesTheGoldenFiles(t *testing.T) {
	for _, c := range []struct {
		golden, files, forbidden string
		commands                 []string
	}{
		{"cluster-empty", "empty", "", []string{"check --pre", "check --pre -n memlane-system", "check", "status", "policy list", "policy get a"}},
		{"cluster-installed", "installed", "", []string{"check", "check pod/detector-1", "status", "status -n other -o json"}},
		{"cluster-troubled", "installed troubled", "", []string{"check", "status"}},
		{"cluster-forbidden", "installed", "offloadnodes", []string{"check detector-1", "status"}},
		{"cluster-pods", "installed troubled", "", []string{
			"check nobody", "check deploy/detector", "check plain -o json", "check opted-out", "check misplaced",
			"check mistyped", "check early", "check pending", "check apart",
		}},
		{"cluster-policies", "installed troubled", "", []string{
			"policy list", "policy list -n other", "policy get detector", "policy get detecter", "policy explain detector-1",
			"policy explain apart -o json", "policy set detecter engine=cpu", "policy set detector", "policy set detector engin=cpu",
			"policy set detector allow=", "policy set detector memory.quota=512m",
		}},
		{"cluster-completion", "installed", "", []string{
			"__complete policy get d", "__complete policy explain d", "__complete policy set detector m", "__complete status --context l",
		}},
		{"cluster-flags", "installed", "", []string{
			"status --local -n vision", "check --local detector-1", "check --pre detector-1", "status --context other",
			"status --kubeconfig absent", "policy lst",
		}},
	} {
		t.Run(c.golden, func(t *testing.T) {
			withoutSidecar(t)
			replayCluster(t, strings.Fields(c.files)...).forbidden = c.forbidden
			compareWithGolden(t, c.golden, transcript(t, c.commands...))
		})
	}
}

func TestALocalSidecarComesBeforeTheClusterUnlessAFlagOrKubectlSaysOtherwise(t *testing.T) {
	withoutSidecar(t)
	replayCluster(t, "installed")
	expect := func(want string, args ...string) {
		t.Helper()
		if output, _ := execute(t, args...); !strings.Contains(output, want) {
			t.Errorf("%q gave %q, want %q", args, output, want)
		}
	}
	expect("Cluster  lab", "status")
	expect("no sidecar is running", "status", "--local")

	if err := os.Mkdir(filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "memlane"), 0o700); err != nil {
		t.Fatal(err)
	}
	replay(t, []byte("{}"))
	expect("Sidecar ", "status")
	expect("Cluster  lab", "status", "--cluster")
	expect("Cluster  lab", "status", "-n", "vision")

	defer func(program string) { os.Args[0] = program }(os.Args[0])
	os.Args[0] = "bin/kubectl-memlane"
	expect("Cluster  lab", "status")
	expect("kubectl memlane policy get NAME", "policy", "get", "--help")
	os.Args[0] = "bin/kubectl_complete-memlane"
	expect("detector-1\n", "policy", "explain", "")
}
