package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const podPolling = 250 * time.Millisecond

var errPodGone = errors.New("was deleted or evicted during the run")

func (r *clusterRun) refresh(ctx context.Context, pod *corev1.Pod) error {
	var fresh corev1.Pod
	err := r.api.Get(ctx, client.ObjectKeyFromObject(pod), &fresh)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the pod %s %w; see `kubectl get events -n %s`", pod.Name, errPodGone, pod.Namespace)
	} else if err == nil {
		*pod = fresh
	}
	return err
}

// start creates a pod, and waits until it is ready or has run. It says what holds the pod up.
func (r *clusterRun) start(ctx context.Context, pod *corev1.Pod) error {
	if err := r.create(ctx, pod); err != nil {
		return err
	}
	var said string
	for deadline := time.Now().Add(r.startTimeout); ; {
		if err := r.refresh(ctx, pod); err != nil {
			return err
		}
		if state := containerOf(pod); state.Ready || state.State.Terminated != nil {
			return nil
		}
		cause, remedy, final := whyNotStarted(pod)
		if final || time.Now().After(deadline) {
			return fmt.Errorf("the pod %s %s; %s", pod.Name, printable(cause), remedy)
		} else if cause != said && cause != isStarting {
			said = cause
			r.say("The pod %s %s", pod.Name, cause)
		}
		if err := pause(ctx, podPolling); err != nil {
			return err
		}
	}
}

const isStarting = "has not started"

// whyNotStarted is final if waiting is unlikely to help.
func whyNotStarted(pod *corev1.Pod) (cause, remedy string, final bool) {
	waiting := valueOf(containerOf(pod).State.Waiting)
	switch why := whyUnscheduled(pod); {
	case pod.Status.Phase == corev1.PodFailed:
		return "has failed: " + cmp.Or(pod.Status.Message, pod.Status.Reason), "try again, or choose another --node", true
	case strings.Contains(why, v1alpha1.ResourceIPC):
		return "is not scheduled: " + why, "run `memlane check --cluster`: those nodes have no sidecar, or no free slot", false
	case why != "":
		return "is not scheduled: " + why, "both pods need room on one node: change --node, --limits or --tolerate", false
	case strings.Contains(waiting.Reason, "Image"):
		return fmt.Sprintf("cannot pull %s (%s)", pod.Spec.Containers[0].Image, cmp.Or(waiting.Message, waiting.Reason)),
			"push it with `make images IMAGES=memlane-bench REGISTRY=HOST/PATH`, and check --image and --image-pull-secret", true
	case strings.HasSuffix(waiting.Reason, "Error"):
		return "cannot start: " + waiting.Message, "see that --image is memlane-bench", true
	}
	return isStarting, "a large image can need a longer --start-timeout", false
}

func containerOf(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Spec.Containers[0].Name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// failureOf is nil for a pod that runs, or has succeeded. With withLog it quotes the pod's last words.
func failureOf(pod *corev1.Pod, withLog bool) error {
	switch end := containerOf(pod).State.Terminated; {
	case pod.Status.Reason != "":
		return fmt.Errorf("the pod %s was stopped: %s; try a smaller --scale, or another --node", pod.Name, cmp.Or(pod.Status.Message, pod.Status.Reason))
	case end == nil || end.ExitCode == 0:
		return nil
	case end.Reason == "OOMKilled":
		return fmt.Errorf("the pod %s ran out of memory; give a smaller --scale, or more in --limits", pod.Name)
	case end.Reason == "StartError":
		return fmt.Errorf("the pod %s cannot start: %s; see that --image is memlane-bench", pod.Name, printable(end.Message))
	case withLog:
		lines := strings.Split(strings.TrimSpace(end.Message), "\n")
		return fmt.Errorf("the pod %s ended with status %d: %s; see that --image is memlane-bench of this release", pod.Name, end.ExitCode, printable(lines[len(lines)-1]))
	default:
		return fmt.Errorf("the pod %s ended with status %d; its own error is above", pod.Name, end.ExitCode)
	}
}

// follow gives each line of a pod's log once, until the pod has ended. A run can outlast a connection.
func (r *clusterRun) follow(ctx context.Context, pod *corev1.Pod, take func(line string)) error {
	config := rest.CopyConfig(r.config)
	config.Timeout = 0
	core, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	taken := 0
	read := func() error {
		log, err := core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name, Follow: true}).Stream(ctx)
		if err != nil {
			return err
		}
		defer log.Close()
		for lines, number := bufio.NewReader(log), 1; ; number++ {
			line, err := lines.ReadString('\n')
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if number > taken {
				taken = number
				take(strings.TrimSuffix(line, "\n"))
			}
		}
	}
	const mostFailures = 60
	for failures := 0; ; {
		// Only a log that was opened after the end is sure to be whole.
		ended := pod.Status.Phase == corev1.PodFailed || containerOf(pod).State.Terminated != nil
		before := taken
		err := read()
		// The kubelet removes the log of a pod that it has evicted.
		if ended && (err == nil || pod.Status.Reason != "") {
			return nil
		}
		if gone := r.refresh(ctx, pod); errors.Is(gone, errPodGone) {
			return gone
		}
		if err == nil || taken > before {
			failures = 0
		} else if failures++; failures == mostFailures {
			return fmt.Errorf("cannot read the log of the pod %s: %w", pod.Name, err)
		}
		if err := pause(ctx, podPolling*time.Duration(1+min(failures, 3))); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
