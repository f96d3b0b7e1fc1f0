package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"net/http"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/kube"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/webhook"
	"memlane.io/memlane/web"
)

// dashboardOptions are those of the telemetry's receiver and of the dashboard.
type dashboardOptions struct {
	telemetryAddress, dashboardAddress string
	memoryLimit                        int64
}

func (o *dashboardOptions) addFlags() {
	flag.StringVar(&o.telemetryAddress, "telemetry-address", ":4318", "where the nodes' OTLP is received")
	flag.StringVar(&o.dashboardAddress, "dashboard-address", ":8443", `where the dashboard is served, or "0" for nowhere`)
	flag.Int64Var(&o.memoryLimit, "memory-limit", 0, "the container's memory limit in bytes, which the garbage collector then keeps well under")
}

// register adds both to every replica. They serve with the webhook's certificate.
func (o dashboardOptions) register(m manager.Manager, api client.Client, certificates *webhook.Certificates, store *telemetry.Store) error {
	if o.memoryLimit > 0 {
		debug.SetMemoryLimit(o.memoryLimit / 10 * 8)
	}
	secure := &tls.Config{GetCertificate: certificates.Get, MinVersion: tls.VersionTLS12}
	agents := kube.NodeTokens(api, "system:serviceaccount:"+certificates.Secret.Namespace+":memlane-node")
	exports := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "memlane_operator_exports_total", Help: "Exports that nodes have posted, by the HTTP status of the answer.",
	}, []string{"code"})
	receiver := promhttp.InstrumentHandlerCounter(exports, telemetry.NewReceiver(store, agents))
	err := errors.Join(metrics.Registry.Register(exports), m.Add(store), m.Add(site{o.telemetryAddress, secure, receiver}))
	if err != nil || o.dashboardAddress == "0" {
		return err
	}
	server := dashboard.Server{
		Mode: "cluster", Store: store, Catalog: kube.Catalog{Cache: m.GetCache()}, Authenticate: kube.NewViewers(api, m.GetConfig()).Authenticate,
		Benchmarks: kube.Benchmarks{Cache: m.GetCache(), API: api},
	}
	return m.Add(site{o.dashboardAddress, secure, dashboard.WithPage(server.Handler(), web.Handler())})
}

// site is an HTTPS server that runs on every replica.
type site struct {
	address string
	tls     *tls.Config
	handler http.Handler
}

func (s site) NeedLeaderElection() bool { return false }

func (s site) Start(ctx context.Context) error {
	listener, err := tls.Listen("tcp", s.address, s.tls)
	if err != nil {
		return err
	}
	return dashboard.Serve(ctx, listener, s.handler)
}
