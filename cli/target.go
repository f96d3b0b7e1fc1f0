package cli

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/admin"
)

// patience covers a sidecar that is still calibrating at its first start.
const patience = 15 * time.Second

// target is the sidecar that a command talks to.
type target struct {
	socket      string
	adminSocket string
}

func addTargetFlags(cmd *cobra.Command) *target {
	var t target
	cmd.Flags().StringVar(&t.socket, "socket", "", "the sidecar's socket (default $MEMLANE_SOCKET, else the one that \"memlane up\" uses)")
	cmd.Flags().StringVar(&t.adminSocket, "admin-socket", "", "its admin socket (default $MEMLANE_ADMIN_SOCKET, else admin.sock beside the socket)")
	return &t
}

func (t *target) client() *admin.Client { return admin.NewClient(t.adminPath()) }

// adminPath prefers either flag to either variable.
func (t *target) adminPath() string {
	if t.adminSocket == "" && t.socket != "" {
		return admin.SocketBeside(t.socket)
	}
	return cmp.Or(t.adminSocket, os.Getenv("MEMLANE_ADMIN_SOCKET"), admin.SocketBeside(admin.DefaultSocket()))
}

// isNamed reports whether the command line asks for a particular sidecar.
func (t *target) isNamed() bool { return t.socket != "" || t.adminSocket != "" }

func (t *target) status(ctx context.Context) (admin.Response[admin.Status], error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return t.client().Status(ctx)
}
