package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// scriptedPod is an API server with one pod. Its log is nil if the kubelet has none.
type scriptedPod struct {
	client.Client
	pod *corev1.Pod
	log func(status *corev1.PodStatus) io.Reader
}

func (s scriptedPod) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	s.pod.DeepCopyInto(into.(*corev1.Pod))
	return nil
}

func (s scriptedPod) RoundTrip(*http.Request) (*http.Response, error) {
	if log := s.log(&s.pod.Status); log != nil {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(log)}, nil
	}
	return &http.Response{StatusCode: http.StatusBadRequest, Body: http.NoBody}, nil
}

// followScript gives the lines of a client's log, and what the command would say of its end.
func followScript(t *testing.T, log func(*corev1.PodStatus) io.Reader) (lines []string, err error) {
	synctest.Test(t, func(t *testing.T) {
		run := &clusterRun{cluster: &cluster{namespace: "lab"}, name: "run"}
		pod := run.clientPod(nil)
		server := scriptedPod{pod: pod.DeepCopy(), log: log}
		run.api, run.config = server, &rest.Config{Transport: server, QPS: -1}
		if err = run.follow(t.Context(), pod, func(line string) { lines = append(lines, line) }); err == nil {
			err = failureOf(pod, false)
		}
	})
	return lines, err
}

func TestARunOutlastsAnyNumberOfBrokenConnections(t *testing.T) {
	var written []string
	lines, err := followScript(t, func(status *corev1.PodStatus) io.Reader {
		if len(written) == 200 {
			status.ContainerStatuses = []corev1.ContainerStatus{{Name: "client", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
			return strings.NewReader(strings.Join(written, "\n") + "\n")
		}
		written = append(written, fmt.Sprint("repeat ", len(written)))
		return io.MultiReader(strings.NewReader(strings.Join(written, "\n")+"\nhalf a li"), iotest.ErrReader(io.ErrUnexpectedEOF))
	})
	if err != nil || len(lines) != 200 || fmt.Sprint(lines) != fmt.Sprint(written) {
		t.Errorf("got %v, after %q", err, lines)
	}
}

func TestAClientWithoutALogIsExplained(t *testing.T) {
	for want, status := range map[string]corev1.PodStatus{
		"was stopped: low on memory": {Phase: corev1.PodFailed, Reason: "Evicted", Message: "low on memory"},
		"cannot read the log":        {Phase: corev1.PodRunning},
	} {
		_, err := followScript(t, func(current *corev1.PodStatus) io.Reader {
			*current = status
			return nil
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
