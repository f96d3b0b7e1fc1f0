package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const version = v1alpha1.Release

type versions struct {
	Version string          `json:"version"`
	Sidecar *sidecarVersion `json:"sidecar,omitempty"`
}

type sidecarVersion struct {
	Version  string `json:"version"`
	Protocol int    `json:"protocol"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the release of this CLI and of the running sidecar",
		Args:  cobra.NoArgs,
	}
	sidecar, output := addTargetFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		known := versions{Version: version}
		var r report
		r.row("CLI", version)
		switch status, err := sidecar.status(ctx); {
		case err == nil:
			known.Sidecar = &sidecarVersion{Version: status.Value.Version, Protocol: status.Value.Protocol}
			r.row("Sidecar", known.Sidecar.Version)
			r.row("Protocol", known.Sidecar.Protocol)
		case errors.Is(err, admin.ErrNoSidecar):
			r.row("Sidecar", "not running")
		default:
			r.row("Sidecar", err)
		}
		return output.write(cmd, known, &r)
	}
	return cmd
}
