package controllers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/keyring"
)

// GatewayCertificates keeps the gateways' keyring in a Secret, which the agents watch, and what
// clients must trust in a ConfigMap. Both have the name of the gateway's Service.
type GatewayCertificates struct {
	// API must not be a cache, which would need the right to list every Secret.
	API      client.Client
	Name     client.ObjectKey
	Lifetime time.Duration

	last keyring.Ring
}

// Start keeps the certificates current until ctx ends.
func (g *GatewayCertificates) Start(ctx context.Context) error {
	keyring.Keep(ctx, "the gateway's", g.sync)
	return nil
}

// NeedLeaderElection is false, so that a new installation's nodes do not wait for an election.
func (*GatewayCertificates) NeedLeaderElection() bool { return false }

func (g *GatewayCertificates) sync(ctx context.Context) error {
	// Read before the Secret, so that a bundle older than the published one fails as a conflict.
	var published corev1.ConfigMap
	if err := g.API.Get(ctx, g.Name, &published); err != nil {
		return err
	}
	host := g.Name.Name + "." + g.Name.Namespace
	subject := keyring.Subject{Name: "memlane gateway", Hosts: []string{host, host + ".svc", host + ".svc.cluster.local"}, Mutual: true}
	ring, err := keyring.Renew(ctx, g.API, g.Name, g.last, subject, g.Lifetime)
	if err != nil {
		return err
	}
	g.last = ring
	bundle := string(ring.Bundle())
	if published.Data[corev1.ServiceAccountRootCAKey] == bundle {
		return nil
	}
	published.Data = map[string]string{corev1.ServiceAccountRootCAKey: bundle}
	return g.API.Update(ctx, &published)
}
