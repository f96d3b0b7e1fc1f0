package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/telemetry"
)

// Exporter carries the sidecar's telemetry to the operator, since the sidecar has no token. Every
// replica gets every export, so each can answer the dashboard and take over as the tuner.
type Exporter struct {
	namespace, tokenFile string

	// Each replica is sent one export at a time, so a slow one holds up no other.
	sending   sync.Map
	transport *http.Transport
	trusted   []byte
	// interval is what a replica last asked for.
	interval atomic.Int64
}

// AddFlags adds the flags that describe an exporter.
func (e *Exporter) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.namespace, "operator-namespace", "", "where the operator runs; without it, no telemetry is sent there")
	flags.StringVar(&e.tokenFile, "telemetry-token", "/var/run/secrets/kubernetes.io/serviceaccount/telemetry-token", "a token for the audience "+telemetry.Audience)
}

// Run exports until ctx ends. It outlasts the sidecar, the operator and the API server.
func (e *Exporter) Run(ctx context.Context, cluster *rest.Config, adminSocket string) error {
	if e.namespace == "" {
		return nil
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), meta.RESTScopeNamespace)
	mapper.Add(admissionregistrationv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"), meta.RESTScopeRoot)
	api, err := client.NewWithWatch(cluster, client.Options{Mapper: mapper})
	if err != nil {
		return err
	}
	replicas, haveReplicas := mirror(ctx, api, &discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{}, nil,
		client.InNamespace(e.namespace), client.MatchingLabels{discoveryv1.LabelServiceName: "memlane-telemetry"})
	// The receiver has the webhook's certificate, so the agent trusts what the API server does.
	webhooks, haveWebhooks := mirror(ctx, api, &admissionregistrationv1.MutatingWebhookConfiguration{},
		&admissionregistrationv1.MutatingWebhookConfigurationList{}, nil, client.MatchingFields{"metadata.name": "memlane"})
	if !cache.WaitForCacheSync(ctx.Done(), haveReplicas, haveWebhooks) {
		return nil
	}

	complaining := rate.Sometimes{Interval: time.Minute}
	complain := func(err error) {
		if err != nil && ctx.Err() == nil {
			complaining.Do(func() { slog.Warn("the operator is not getting this node's telemetry", "error", sidecarTrouble(err)) })
		}
	}
	interval := func() time.Duration { return time.Duration(e.interval.Load()) }
	telemetry.Follow(ctx, admin.NewClient(adminSocket), interval, func(export []byte, err error) {
		if err == nil {
			err = e.trust(itemsOf[admissionregistrationv1.MutatingWebhookConfiguration](webhooks))
		}
		if err == nil {
			err = e.send(ctx, export, addressesOf(itemsOf[discoveryv1.EndpointSlice](replicas)), complain)
		}
		complain(err)
	})
	return nil
}

// trust keeps the last certificates while something has cleared the bundle.
func (e *Exporter) trust(configurations []*admissionregistrationv1.MutatingWebhookConfiguration) error {
	for _, configuration := range configurations {
		for _, webhook := range configuration.Webhooks[:min(len(configuration.Webhooks), 1)] {
			bundle, roots := webhook.ClientConfig.CABundle, x509.NewCertPool()
			if bytes.Equal(bundle, e.trusted) || !roots.AppendCertsFromPEM(bundle) {
				continue
			}
			e.trusted, e.transport = bundle, &http.Transport{
				TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "memlane-operator." + e.namespace + ".svc", MinVersion: tls.VersionTLS13},
				DialContext:     (&net.Dialer{Timeout: telemetry.Step}).DialContext, TLSHandshakeTimeout: telemetry.Step, IdleConnTimeout: time.Minute,
			}
		}
	}
	if e.transport == nil {
		return errors.New("the operator has published no certificate yet; see its log")
	}
	return nil
}

func (e *Exporter) send(ctx context.Context, export []byte, replicas []string, complain func(error)) error {
	if len(replicas) == 0 {
		return errors.New("no replica of the operator is ready; see its pods")
	}
	// The kubelet renews it in place.
	token, err := os.ReadFile(e.tokenFile)
	if err != nil {
		return fmt.Errorf("%w; `helm upgrade` restores its volume", err)
	}
	compressed, transport := telemetry.Compress(export), e.transport
	for _, replica := range replicas {
		if _, busy := e.sending.LoadOrStore(replica, true); busy {
			continue
		}
		go func() {
			defer e.sending.Delete(replica)
			ctx, cancel := context.WithTimeout(ctx, 2*telemetry.Step)
			defer cancel()
			interval, err := telemetry.Send(ctx, transport, replica, string(bytes.TrimSpace(token)), compressed)
			if complain(err); err == nil {
				e.interval.Store(int64(interval))
			}
		}()
	}
	return nil
}

// addressesOf includes a replica that is ending, which may still lead.
func addressesOf(endpoints []*discoveryv1.EndpointSlice) (addresses []string) {
	for _, slice := range endpoints {
		for _, endpoint := range slice.Endpoints {
			if len(slice.Ports) > 0 && len(endpoint.Addresses) > 0 && ptr.Deref(endpoint.Conditions.Serving, true) {
				addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(ptr.Deref(slice.Ports[0].Port, 0)))))
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
