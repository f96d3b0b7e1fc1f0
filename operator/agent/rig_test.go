package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"memlane.io/memlane/deviceplugin/dsatest"
	"memlane.io/memlane/operator/api/v1alpha1"
)

var containerID = strings.Repeat("c3", 32)

const containerInit = 1

// rig runs the agent beside the real sidecar. The test's process plays the pod vision/detector-1,
// through a made-up /proc; the runtime and the API server are stand-ins, whose real ones the
// cluster tests use.
type rig struct {
	cri.UnimplementedRuntimeServiceServer
	*testing.T
	dir                    string
	api                    *httptest.Server
	stopAgent, stopSidecar func()

	mu        sync.Mutex
	apiIsDown bool
	hasSlot   bool
	pod       corev1.Pod
	// By resource: what a list answers, and what a watch has yet to send.
	items  map[string][]any
	events map[string]chan any
}

func newRig(t *testing.T) *rig {
	// A test's own directory can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "agent") //nolint:usetesting
	r := &rig{T: t, dir: dir, hasSlot: true}
	r.check(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	r.pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: "vision", Name: "detector-1", UID: "uid-1", Labels: map[string]string{"app": "detector"},
		Annotations: map[string]string{v1alpha1.AnnotationServe: "detector", v1alpha1.AnnotationWorkload: "Deployment/detector"},
	}
	limits := corev1.ResourceList{v1alpha1.ResourceIPC: resource.MustParse("1")}
	r.pod.Spec = corev1.PodSpec{ServiceAccountName: "seer", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: limits}}}}
	r.items = map[string][]any{"pods": {&r.pod}, "offloadpolicies": {policy(2)}}
	r.events = map[string]chan any{"offloadpolicies": make(chan any, 1)}
	r.place(os.Getpid(), "/kubepods/pod1")
	r.place(containerInit, "/kubepods/pod1")

	r.api = httptest.NewServer(r)
	t.Cleanup(r.api.Close)
	listener, err := net.Listen("unix", r.path("cri.sock"))
	r.check(err)
	runtime := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(runtime, r)
	go func() { _ = runtime.Serve(listener) }()
	t.Cleanup(runtime.Stop)
	return r
}

func policy(threads int) map[string]any {
	return map[string]any{
		"apiVersion": "memlane.io/v1alpha1", "kind": "OffloadPolicy",
		"metadata": map[string]string{"namespace": "vision", "name": "tuned", "resourceVersion": "2"},
		"spec":     json.RawMessage(`{"selector": {"matchLabels": {"app": "detector"}}, "copyThreads": ` + strconv.Itoa(threads) + `}`),
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) place(pid int, parent string) {
	dir := r.path("proc/" + strconv.Itoa(pid))
	r.check(os.MkdirAll(dir, 0o755))
	r.check(os.WriteFile(dir+"/cgroup", []byte("0::"+parent+"/"+containerID+"\n"), 0o644))
}

func (r *rig) start() *rig {
	program, _ := filepath.Abs("../../bin/memlane-sidecar")
	if _, err := os.Stat(program); err != nil {
		dsatest.CannotRun(r, "bin/memlane-sidecar is not built; `make test-go` does that")
	}
	sidecar := exec.Command(program, "--identity=agent", "--calibration=off", "--hugepages=off",
		"--socket", r.path("app.sock"), "--admin-socket", r.path("admin.sock"))
	output, _ := sidecar.StdoutPipe()
	r.check(sidecar.Start())
	r.stopSidecar = sync.OnceFunc(func() { _, _ = sidecar.Process.Kill(), sidecar.Wait() })
	r.Cleanup(r.stopSidecar)
	_, err := output.Read(make([]byte, 256))
	r.check(err)
	if r.stopAgent == nil {
		r.startAgent()
	}
	return r
}

func (r *rig) startAgent() {
	api, err := NewClient(&rest.Config{Host: r.api.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	r.check(err)
	a := New(Config{"here", r.path("admin.sock"), r.path("cri.sock"), r.path("state"), r.path("report.json"), r.path("proc")}, api)
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = a.Run(ctx) })
	r.stopAgent = func() { cancel(); running.Wait() }
	r.Cleanup(r.stopAgent)
}

func (r *rig) setAPIDown(down bool) {
	r.mu.Lock()
	r.apiIsDown = down
	r.mu.Unlock()
	r.api.CloseClientConnections()
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	kind, query := path.Base(request.URL.Path), request.URL.Query()
	r.mu.Lock()
	down, items, events := r.apiIsDown, r.items[kind], r.events[kind]
	r.mu.Unlock()
	if selector := query.Get("fieldSelector"); kind == "pods" && selector != "spec.nodeName=here" {
		r.Errorf("the agent asked for the pods of %q", selector)
	}
	w.Header().Set("Content-Type", "application/json")
	switch {
	case down:
		panic(http.ErrAbortHandler)
	case kind == "here" || request.Method != http.MethodGet:
		http.NotFound(w, request)
	case query.Get("watch") == "":
		_ = json.NewEncoder(w).Encode(map[string]any{"metadata": map[string]string{"resourceVersion": "1"}, "items": items})
	default:
		for {
			w.(http.Flusher).Flush()
			select {
			case object := <-events:
				_ = json.NewEncoder(w).Encode(map[string]any{"type": "MODIFIED", "object": object})
			case <-request.Context().Done():
				return
			}
		}
	}
}

func (r *rig) ContainerStatus(_ context.Context, request *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	if request.ContainerId != containerID {
		return nil, status.Error(codes.NotFound, "no such container")
	}
	container := &cri.ContainerStatus{Metadata: &cri.ContainerMetadata{Name: "app"}, Labels: map[string]string{podUIDLabel: "uid-1"}}
	if r.hasSlot {
		container.Annotations = map[string]string{v1alpha1.ContainerSlot: "slot-0"}
	}
	return &cri.ContainerStatusResponse{Status: container, Info: map[string]string{"info": fmt.Sprintf(`{"pid": %d}`, containerInit)}}, nil
}

func (r *rig) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{{
		Metadata: &cri.PodSandboxMetadata{Namespace: r.pod.Namespace, Name: r.pod.Name, Uid: "uid-1"},
		Labels:   r.pod.Labels, Annotations: r.pod.Annotations,
	}}}, nil
}

// process speaks the sidecar's control protocol.
type process struct {
	*rig
	net.Conn
}

func (r *rig) connect() process {
	connection, err := net.Dial("unixpacket", r.path("app.sock"))
	r.check(err)
	r.Cleanup(func() { connection.Close() })
	p := process{r, connection}
	p.say(`{"type": "hello", "versions": {"oldest": 1, "newest": 1}, "release": "test", "workload": "a-lie"}`)
	return p
}

func (p process) say(message string) {
	_, err := io.WriteString(p.Conn, message)
	p.check(err)
}

// hear expects the next message to hold each fragment, and returns it.
func (p process) hear(fragments ...string) string {
	p.Helper()
	buffer := make([]byte, 1<<16)
	p.check(p.SetReadDeadline(time.Now().Add(time.Minute)))
	size, err := p.Read(buffer)
	p.check(err)
	message := string(buffer[:size])
	for _, fragment := range fragments {
		if !strings.Contains(message, fragment) {
			p.Fatalf("%s lacks %s", message, fragment)
		}
	}
	return message
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}
