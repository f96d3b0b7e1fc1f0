// Command agents is the node agents' part in the fault campaign. It configures the Envoy of each node
// that it is given, says in one line of JSON how to start those, and goes on until its input closes.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"memlane.io/memlane/operator/gateway/gatewaytest"
	"memlane.io/memlane/operator/keyring"
)

type description struct {
	Directory string   `json:"directory"`
	Envoy     []string `json:"envoy"`
	HTTP      string   `json:"http"`
	Token     string   `json:"token"`
}

func main() {
	// The campaign gets these too, and then closes standard input.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM)
	if err := run(context.Background(), os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "agents:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, root string, names []string) error {
	ring, err := keyring.Ring{}.Renewed(gatewaytest.Subject, 24*time.Hour, time.Now())
	if err != nil {
		return err
	}
	var nodes []*gatewaytest.Node
	for _, name := range names {
		node, err := gatewaytest.Start(root, name)
		if err != nil {
			return err
		}
		defer node.Close()
		// Each Envoy is to be the campaign's own child.
		_, _ = node.Envoy.Process.Kill(), node.Envoy.Wait()
		nodes = append(nodes, node)
	}
	described := map[string]description{}
	for i, node := range nodes {
		if err := node.Set(ctx, gatewaytest.State(ring, time.Now(), slices.Concat(nodes[:i], nodes[i+1:])...)); err != nil {
			return err
		}
		described[node.Name] = description{
			Directory: node.Dir, Envoy: node.Envoy.Args, HTTP: node.Config.HTTP.String(),
			Token: gatewaytest.Token("default", "default", "http"),
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(described); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
