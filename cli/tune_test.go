package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"memlane.io/memlane/operator/api/admin"
)

func TestWhatTuneSaysOfAClusterMatchesTheGoldenFile(t *testing.T) {
	withoutSidecar(t)
	replayCluster(t, "installed", "tuned")
	compareWithGolden(t, "cluster-tune", transcript(t,
		"tune daemonset/camera", "tune daemonset-camera -o json", "tune detector --apply",
		"tune camera", "tune detecter", "tune detector -n other", "tune",
	))
}

func TestUpResumesTheTunersStateAndTuneWritesItsRecommendation(t *testing.T) {
	directory := useBuiltSidecar(t)
	state, policy := filepath.Join(directory, "tuning.json"), filepath.Join(directory, "policy.yaml")
	for path, text := range map[string]string{
		policy: "{autotune: {mode: apply, objective: cpu}, pipelineDepth: 3, offloadThreshold: 1Mi, polling: {deferFraction: 0.5}}",
		state: `{"version": 1, "data": [{"namespace": "default", "workload": "camera", "tuning": {"settings": {"polling.strategy": "block"},
			"recommendation": {"settings": {"polling.strategy": "block"}, "evidence": {"source": "Trial", "objective": "cpu"}}}}]}`,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	startUp(t, "--calibration", "off", "--policy", policy, "--tuner-state", state)
	await := func(want string, read func() string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !strings.Contains(read(), want); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("no %q in %s", want, read())
			}
		}
	}
	sidecar := admin.NewClient(admin.SocketBeside(admin.DefaultSocket()))
	inSidecar := func() string { return string(must(sidecar.Tuning(t.Context())).JSON) }
	await(`"strategy":"block"`, inSidecar)
	await("not enough data", func() string { return transcript(t, "tune camera") })

	await("polling.strategy  auto -> block", func() string { return transcript(t, "tune default/camera --apply") })
	await(`"workloads":[]`, inSidecar)
	await(`"outcome":"Withdrawn"`, func() string { return string(must(os.ReadFile(state))) })
}

func TestUpKeepsAStateFileThatItCannotRead(t *testing.T) {
	state := filepath.Join(useBuiltSidecar(t), "tuning.json")
	const newer = `{"version": 2, "data": {}}`
	if err := os.WriteFile(state, []byte(newer), 0o600); err != nil {
		t.Fatal(err)
	}
	output, status := execute(t, "up", "--tuner-state", state)
	if status != 1 || !strings.Contains(output, "has format 2") || string(must(os.ReadFile(state))) != newer {
		t.Errorf("status %d: %s", status, output)
	}
}
