// Command memlane-operator serves memlane's admission webhook and dashboard, and runs its controllers.
package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	webhookserver "sigs.k8s.io/controller-runtime/pkg/webhook"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/controllers"
	"memlane.io/memlane/operator/dashboard/kube"
	"memlane.io/memlane/operator/keyring"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/tuner"
	"memlane.io/memlane/operator/webhook"
)

const program = "memlane-operator"

type options struct {
	namespace, service, secret, configuration string
	gateway                                   string
	healthAddress, metricsAddress             string
	webhookPort                               int
	certificateLifetime, unusedPolicyGrace    time.Duration
	drainTime                                 time.Duration
	dashboard                                 dashboardOptions
	logLevel                                  slog.Level
}

func main() {
	var o options
	flag.StringVar(&o.namespace, "namespace", "", "the operator's own namespace (required)")
	flag.StringVar(&o.service, "webhook-service", program, "the Service in front of the webhook")
	flag.StringVar(&o.secret, "webhook-secret", "memlane-webhook", "the Secret that keeps the webhook's certificates")
	flag.StringVar(&o.configuration, "webhook-configuration", "memlane", "the MutatingWebhookConfiguration that is to trust them")
	flag.StringVar(&o.gateway, "gateway", "", "the gateway's Service, Secret and ConfigMap; without it no certificate is issued for gateways")
	flag.IntVar(&o.webhookPort, "webhook-port", 9443, "where the webhook listens")
	flag.StringVar(&o.healthAddress, "health-address", ":8081", "where /healthz and /readyz are served")
	flag.StringVar(&o.metricsAddress, "metrics-address", ":8080", `where /metrics is served, or "0" for nowhere`)
	flag.DurationVar(&o.certificateLifetime, "certificate-lifetime", 90*24*time.Hour, "how long each certificate is valid")
	flag.DurationVar(&o.unusedPolicyGrace, "unused-policy-grace", 10*time.Minute, "how long an unedited default policy outlives its last pod")
	flag.DurationVar(&o.drainTime, "drain-time", 5*time.Second, "how long it goes on serving after SIGTERM, while nodes drop its endpoint")
	flag.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "debug, info or error")
	o.dashboard.addFlags()
	flag.Parse()

	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.logLevel}))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(o); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.namespace == "" {
		return errors.New("--namespace is missing; give the namespace that the operator runs in")
	}
	if o.certificateLifetime < keyring.ShortestLifetime {
		return fmt.Errorf("--certificate-lifetime leaves no time to rotate; give %s or more", keyring.ShortestLifetime)
	}
	certificates := &webhook.Certificates{
		Secret:        client.ObjectKey{Namespace: o.namespace, Name: o.secret},
		Configuration: o.configuration,
		Host:          fmt.Sprintf("%s.%s.svc", o.service, o.namespace),
		Lifetime:      o.certificateLifetime,
	}
	m, err := newManager(o, certificates)
	if err != nil {
		return err
	}
	api, err := client.New(m.GetConfig(), client.Options{Scheme: m.GetScheme(), Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	if err != nil {
		return err
	}
	certificates.API = api
	if o.gateway != "" {
		name := client.ObjectKey{Namespace: o.namespace, Name: o.gateway}
		if err := m.Add(&controllers.GatewayCertificates{API: api, Name: name, Lifetime: o.certificateLifetime}); err != nil {
			return err
		}
	}

	server := m.GetWebhookServer()
	drain := webhook.Drain{Asked: signals.SetupSignalHandler(), Time: o.drainTime}
	server.Register("/inject", drain.Serve(&webhookserver.Admission{Handler: webhook.Pods{API: api}}))
	policies := controllers.Policies{Client: m.GetClient(), Events: m.GetEventRecorderFor(program), Grace: o.unusedPolicyGrace}
	nodes := controllers.Nodes{API: api}
	store := telemetry.NewStore(telemetry.DefaultLimits)
	// Every replica observes, so that a new leader has the traffic already.
	tuning := &controllers.Tuning{Client: m.GetClient(), Events: m.GetEventRecorderFor(program), Observer: &tuner.Observer{}}
	store.OnExport(tuning.Observer.Observe)
	if err := errors.Join(
		m.Add(certificates),
		policies.Register(m),
		nodes.Register(m),
		m.Add(tuning),
		o.dashboard.register(m, api, certificates, store),
		m.AddHealthzCheck("ping", healthz.Ping),
		m.AddReadyzCheck("certificate", certificates.Ready),
		m.AddReadyzCheck("webhook", server.StartedChecker()),
	); err != nil {
		return err
	}
	return m.Start(drain.Over())
}

func newManager(o options, certificates *webhook.Certificates) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	cluster, err := config.GetConfig()
	if err := errors.Join(err, clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	// A leader that cannot renew must exit, webhook and all, so these are twice the defaults. Longer
	// ones would stop the controllers for too long after a crash.
	lease, renewal := 30*time.Second, 20*time.Second
	return manager.New(cluster, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{DefaultTransform: kube.WithoutResults, ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}: {
				Label:     labels.SelectorFromSet(labels.Set{v1alpha1.LabelInjected: "true"}),
				Field:     fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed"),
				Transform: cache.TransformStripManagedFields(),
			},
			&corev1.Node{}: {Transform: cache.TransformStripManagedFields()},
		}},
		LeaderElection:                true,
		LeaderElectionID:              program,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &lease,
		RenewDeadline:                 &renewal,
		HealthProbeBindAddress:        o.healthAddress,
		Metrics:                       metrics.Options{BindAddress: o.metricsAddress},
		WebhookServer: webhookserver.NewServer(webhookserver.Options{
			Port:    o.webhookPort,
			TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = certificates.Get }},
		}),
	})
}
