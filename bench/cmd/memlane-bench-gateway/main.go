// Command memlane-bench-gateway runs the nodes that `memlane bench gateway` measures, describes them
// in one line of JSON, and keeps them until its standard input closes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/gateway/gatewaytest"
	"memlane.io/memlane/operator/keyring"
)

const namespace = "default"

type description struct {
	// For gRPC, which gets the same kind of certificate as the gateways.
	Host        string `json:"host"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	Authority   string `json:"authority"`

	Namespace string          `json:"namespace"`
	Token     string          `json:"token"`
	Nodes     map[string]node `json:"nodes"`
}

type node struct {
	Socket  string `json:"socket"`
	HTTP    string `json:"http"`
	Envoy   int    `json:"envoy"`
	Sidecar int    `json:"sidecar,omitempty"`
}

func main() {
	service := flag.String("service", "", "what the node named far will serve; without it, only a certificate is made")
	flag.Parse()
	// Ctrl-C reaches the benchmark too, which then closes standard input.
	signal.Ignore(syscall.SIGINT)
	if err := run(context.Background(), *service); err != nil {
		fmt.Fprintln(os.Stderr, "memlane-bench-gateway:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, service string) error {
	self, selfErr := os.Executable()
	ring, err := keyring.Ring{}.Renewed(gatewaytest.Subject, 24*time.Hour, time.Now())
	if err := errors.Join(selfErr, err); err != nil {
		return err
	}
	described := description{
		Host: gatewaytest.Host, Certificate: string(ring[0].Certificate), Key: string(ring[0].Key), Authority: string(ring.Bundle()),
		Namespace: namespace, Token: gatewaytest.Token(namespace, "default", "bench"), Nodes: map[string]node{},
	}
	if service == "" {
		return json.NewEncoder(os.Stdout).Encode(described)
	}

	var nodes []*gatewaytest.Node
	for _, name := range []string{"near", "far", "sink"} {
		started, err := gatewaytest.Start(filepath.Dir(filepath.Dir(self)), name)
		if err != nil {
			return err
		}
		defer started.Close()
		entry := node{Socket: started.Path("memlane.sock"), HTTP: started.Config.HTTP.String(), Envoy: started.Envoy.Process.Pid}
		if name == "sink" {
			_, err = started.StartSink()
		} else if err = started.StartSidecar(); err == nil {
			entry.Sidecar = started.Sidecar.Process.Pid
		}
		if err != nil {
			return err
		}
		nodes, described.Nodes[name] = append(nodes, started), entry
	}
	if err := gatewaytest.Join(ctx, ring, nodes...); err != nil {
		return err
	}
	if err := nodes[0].Admin().SetRemoteServices(ctx, []admin.RemoteService{{Namespace: namespace, Name: service, Nodes: []string{"far"}}}); err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(described); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
