package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"memlane.io/memlane/operator/api/typed"
	"memlane.io/memlane/operator/api/unixhttp"
)

const (
	gatewayAudience = "memlane"
	// gatewayTokenSeconds is the shortest life that the API server grants.
	gatewayTokenSeconds = 600
)

// door is where a call goes in: a local sidecar's bridge, or a gateway.
type door struct {
	name, url string
	transport *http.Transport
	token     string
	// namespace is that of a service that is named without one.
	namespace string
}

// callWay is the flags that choose a door.
type callWay struct {
	sidecar                             *target
	where                               *place
	gateway, account, tokenFile, caFile string
}

func addCallWayFlags(cmd *cobra.Command) *callWay {
	w := &callWay{sidecar: addTargetFlags(cmd), where: addPlaceFlags(cmd)}
	cmd.Flags().StringVar(&w.account, "service-account", "", "in a cluster, who calls: an account in the namespace (default \"default\")")
	cmd.Flags().StringVar(&w.tokenFile, "token-file", "", "a ServiceAccount token for the audience \"memlane\", in place of asking the cluster for one")
	cmd.Flags().StringVar(&w.gateway, "gateway", "", "the gateway's URL, in place of a port forwarded to it")
	cmd.Flags().StringVar(&w.caFile, "ca-file", "", "the CA of an https --gateway (default the system's)")
	cmd.MarkFlagsMutuallyExclusive("service-account", "token-file")
	for _, local := range []string{"local", "socket", "admin-socket"} {
		for _, remote := range []string{"service-account", "token-file", "gateway", "ca-file"} {
			cmd.MarkFlagsMutuallyExclusive(local, remote)
		}
	}
	return w
}

// open gives a door that lasts as long as ctx.
func (w *callWay) open(ctx context.Context) (*door, error) {
	d := &door{name: "the gateway", url: strings.TrimSuffix(w.gateway, "/"), transport: &http.Transport{}}
	if err := w.applyGatewayFlags(d); err != nil {
		return nil, err
	}
	if d.url != "" && d.token != "" {
		// In a pod this is its own namespace, with no request to the API server.
		namespace, _, _ := w.where.config().Namespace()
		d.namespace = cmp.Or(w.where.overrides.Context.Namespace, namespace, "default")
		return d, nil
	}
	if isCluster, err := w.where.isCluster(d.url+d.token+w.account != ""); err != nil {
		return nil, err
	} else if !isCluster {
		return w.openLocal(ctx)
	}
	c, err := w.where.connect()
	if err != nil {
		return nil, err
	}
	if d.namespace = c.namespace; d.url == "" {
		if d.url, err = c.reachGateway(ctx); err != nil {
			return nil, c.explain(err)
		}
	}
	if d.token == "" {
		d.token, err = c.gatewayToken(ctx, cmp.Or(w.account, "default"))
	}
	return d, c.explain(err)
}

func (w *callWay) applyGatewayFlags(d *door) error {
	if w.gateway != "" {
		if address, err := url.Parse(w.gateway); err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
			return fmt.Errorf("--gateway %q is no URL; write http://HOST or https://HOST", w.gateway)
		}
		d.transport.Proxy = http.ProxyFromEnvironment
	}
	if w.tokenFile != "" {
		token, err := typed.ReadFile(w.tokenFile)
		if d.token = strings.TrimSpace(string(token)); d.token == "" {
			return fmt.Errorf("cannot read --token-file: %w", cmp.Or(err, errors.New("it is empty")))
		}
	}
	if w.caFile != "" {
		authorities := x509.NewCertPool()
		if certificates, err := typed.ReadFile(w.caFile); !authorities.AppendCertsFromPEM(certificates) {
			return fmt.Errorf("cannot read --ca-file: %w", cmp.Or(err, errors.New("it holds no PEM certificate")))
		}
		d.transport.TLSClientConfig = &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}
	}
	return nil
}

func (w *callWay) openLocal(ctx context.Context) (*door, error) {
	status, err := w.sidecar.status(ctx)
	if err != nil {
		return nil, err
	}
	socket := valueOf(status.Value.Bridge.HTTPSocket)
	if socket == "" {
		return nil, errors.New("this sidecar takes no HTTP calls; start it with --http-socket")
	}
	return &door{name: "the sidecar", url: "http://sidecar", transport: unixhttp.Transport(socket), namespace: "default"}, nil
}

// reachGateway forwards a port, because the API server's own proxy would take the token for itself.
func (c *cluster) reachGateway(ctx context.Context) (string, error) {
	var pods corev1.PodList
	if err := c.api.List(ctx, &pods, component("node")); err != nil {
		return "", err
	}
	problem := c.notInstalled()
	for i := range pods.Items {
		pod := &pods.Items[i]
		switch port := gatewayPort(pod); {
		case port == 0:
			problem = errors.New("the cluster's gateway is off; turn it on with the chart's gateway.enabled")
		case !isServing(pod):
			problem = errors.New("no node's gateway is ready; see `memlane check`")
		default:
			address, err := c.forwardPort(ctx, pod, port)
			return "http://" + address, err
		}
	}
	return "", problem
}

func gatewayPort(pod *corev1.Pod) int32 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if container.Name == "envoy" && port.Name == "http" {
				return port.ContainerPort
			}
		}
	}
	return 0
}

func isServing(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

func (c *cluster) gatewayToken(ctx context.Context, account string) (string, error) {
	core, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return "", err
	}
	spec := authenticationv1.TokenRequestSpec{Audiences: []string{gatewayAudience}, ExpirationSeconds: ptr.To[int64](gatewayTokenSeconds)}
	granted, err := core.ServiceAccounts(c.namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no ServiceAccount %s in the namespace %s; name one with --service-account and -n", account, c.namespace)
	} else if err != nil {
		return "", err
	}
	return granted.Status.Token, nil
}
