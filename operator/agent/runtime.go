package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// The kubelet puts this label on every container.
const podUIDLabel = "io.kubernetes.pod.uid"

// refusal is a reason for which a process may not connect. Any other error may pass, and the
// process then asks again.
type refusal string

func (r refusal) Error() string { return string(r) }

// containerRuntime finds the pod of a process, with no help from the API server.
type containerRuntime struct {
	cri  cri.RuntimeServiceClient
	proc string
}

func dialRuntime(socket string) (*grpc.ClientConn, error) {
	// By default, gRPC could wait two minutes to notice that containerd is back.
	retry := backoff.DefaultConfig
	retry.MaxDelay = time.Second
	return grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: time.Second}))
}

// podOf describes the pod of a process as it was when its sandbox was made.
func (r containerRuntime) podOf(ctx context.Context, pid int) (metav1.ObjectMeta, error) {
	container, err := r.containerOf(ctx, pid)
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	if container.GetAnnotations()[v1alpha1.ContainerSlot] == "" {
		return metav1.ObjectMeta{}, refusal(fmt.Sprintf(
			"container %s has no %s slot; annotate its pod with %s: enabled, and name the container in %s",
			container.GetMetadata().GetName(), v1alpha1.ResourceIPC, v1alpha1.AnnotationInject, v1alpha1.AnnotationContainers))
	}
	uid := container.GetLabels()[podUIDLabel]
	sandboxes, err := r.sandboxes(ctx)
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	sandbox := sandboxes[types.UID(uid)]
	if sandbox == nil {
		return metav1.ObjectMeta{}, fmt.Errorf("the container runtime has no sandbox for pod %s", uid)
	}
	// The kubelet's own labels would otherwise sway selectors.
	for _, label := range []string{podUIDLabel, "io.kubernetes.pod.name", "io.kubernetes.pod.namespace"} {
		delete(sandbox.Labels, label)
	}
	return metav1.ObjectMeta{
		Namespace: sandbox.Metadata.Namespace, Name: sandbox.Metadata.Name, UID: types.UID(uid),
		Labels: sandbox.Labels, Annotations: sandbox.Annotations,
	}, nil
}

func (r containerRuntime) containerOf(ctx context.Context, pid int) (*cri.ContainerStatus, error) {
	candidates, err := r.enclosures(pid)
	if err != nil {
		return nil, err
	}
	for _, candidate := range candidates {
		answer, err := r.cri.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: candidate.containerID, Verbose: true})
		if status.Code(err) == codes.NotFound {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("cannot ask the container runtime: %w; check --cri-socket", err)
		}
		// Anyone with a delegated cgroup can name one after a container, but not move the container there.
		var info struct {
			PID int `json:"pid"`
		}
		if json.Unmarshal([]byte(answer.Info["info"]), &info) != nil || info.PID == 0 {
			return nil, fmt.Errorf("the container runtime names no process for container %.12s", candidate.containerID)
		}
		genuine, err := r.enclosures(info.PID)
		if err != nil {
			return nil, err
		}
		if slices.Contains(genuine, candidate) {
			return answer.Status, nil
		}
	}
	return nil, refusal("this process is in no pod of this node; run it in a pod that has the " + v1alpha1.AnnotationInject + " annotation")
}

func (r containerRuntime) enclosures(pid int) ([]enclosure, error) {
	text, err := os.ReadFile(filepath.Join(r.proc, strconv.Itoa(pid), "cgroup"))
	return enclosures(string(text)), err
}

// sandboxes has the newest sandbox of each pod that the runtime knows.
func (r containerRuntime) sandboxes(ctx context.Context) (map[types.UID]*cri.PodSandbox, error) {
	answer, err := r.cri.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("cannot ask the container runtime: %w; check --cri-socket", err)
	}
	newest := map[types.UID]*cri.PodSandbox{}
	for _, sandbox := range answer.Items {
		if uid := types.UID(sandbox.GetMetadata().GetUid()); uid != "" && sandbox.CreatedAt >= newest[uid].GetCreatedAt() {
			newest[uid] = sandbox
		}
	}
	return newest, nil
}
