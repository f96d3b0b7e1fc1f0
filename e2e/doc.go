// Package e2e tests memlane on a real Kubernetes cluster. `make e2e` runs it.
package e2e
