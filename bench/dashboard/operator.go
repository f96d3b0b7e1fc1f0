package dashboard

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"memlane.io/memlane/operator/dashboard/api"
)

// chartsMemoryLimit has the garbage collector work as it does in a pod. It enforces nothing.
const chartsMemoryLimit = 1 << 30

// operator is the real program, on ports of this machine.
type operator struct {
	process                       *exec.Cmd
	log                           bytes.Buffer
	telemetry, dashboard, metrics string
	tls                           *tls.Config
	viewer                        *http.Transport
}

func freeAddresses(count int) (addresses []string, _ error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func startOperator(ctx context.Context, program, directory, cluster string) (*operator, error) {
	kubeconfig := filepath.Join(directory, "kubeconfig")
	addresses, err := freeAddresses(4)
	if err := errors.Join(err, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": %q}}]}`, cluster), 0o600)); err != nil {
		return nil, err
	}
	o := &operator{telemetry: addresses[0], dashboard: addresses[1], metrics: addresses[2]}
	_, webhookPort, _ := net.SplitHostPort(addresses[3])
	o.process = exec.CommandContext(ctx, program, "--kubeconfig", kubeconfig, "--namespace", system, "--log-level", "error", "--health-address", "0",
		"--telemetry-address", o.telemetry, "--dashboard-address", o.dashboard, "--metrics-address", o.metrics, "--webhook-port", webhookPort,
		"--memory-limit", strconv.Itoa(chartsMemoryLimit))
	o.process.Stderr, o.process.SysProcAttr = &o.log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return o, o.process.Start()
}

// stop adds the end of the operator's log to an error.
func (o *operator) stop(err error) error {
	_, _ = o.process.Process.Kill(), o.process.Wait() // It has nothing to finish.
	if log := o.log.Bytes(); err != nil && len(log) > 0 {
		return fmt.Errorf("%w; the operator said:\n%s", err, log[max(len(log)-2000, 0):])
	}
	return err
}

// await returns once the dashboard answers, having learnt its certificate as an agent would.
func (o *operator) await(ctx context.Context, cluster *apiServer) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		o.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "memlane-operator." + system + ".svc", MinVersion: tls.VersionTLS13}
		if err = errors.New("the operator published no certificate"); o.tls.RootCAs.AppendCertsFromPEM(cluster.certificates()) {
			o.viewer = &http.Transport{TLSClientConfig: o.tls}
			_, err = api.Call[api.Overview](ctx, o, api.GetOverview, api.Request{})
		}
		return err == nil, nil
	})
	return err
}

// RoundTrip asks the dashboard as its viewer.
func (o *operator) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Scheme, request.URL.Host = "https", o.dashboard
	request.Header.Set("Authorization", "Bearer "+viewerToken)
	return o.viewer.RoundTrip(request)
}

// usage is the most memory that the operator has had, and its CPU time. A history has its full size from
// the start, but not all of it is touched yet, so what Go has taken counts if that is more than is resident.
func (o *operator) usage(ctx context.Context) (memory, cpuSeconds float64, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+o.metrics+"/metrics", nil)
	if err != nil {
		return 0, 0, err
	}
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()
	metrics, errMetrics := io.ReadAll(response.Body)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", o.process.Process.Pid))
	err = errors.Join(err, errMetrics)
	figure := func(text []byte, name string) float64 {
		match := regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindSubmatch(text)
		if match == nil {
			err = errors.Join(err, fmt.Errorf("the operator reports no %s", name))
			return 0
		}
		value, errValue := strconv.ParseFloat(string(match[1]), 64)
		err = errors.Join(err, errValue)
		return value
	}
	memory, cpuSeconds = max(figure(status, "VmHWM:")*1024, figure(metrics, "go_memstats_sys_bytes")), figure(metrics, "process_cpu_seconds_total")
	return memory, cpuSeconds, err
}
