package cli

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/dashboard/kube"
	"memlane.io/memlane/web"
)

func newDashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open the dashboard in a browser, until Ctrl-C",
		Long:  "Open the dashboard in a browser, until Ctrl-C. It shows and changes what your kubeconfig's user may.",
		Example: `  memlane dashboard
  memlane dashboard --context production --port 8600 --no-browser`,
		Args: cobra.NoArgs,
	}
	sidecar, place := addTargetFlags(cmd), addPlaceFlags(cmd)
	port := cmd.Flags().Uint16("port", 0, "the port on 127.0.0.1 (default any that is free)")
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the address")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		routes, whose, err := dashboardRoutes(ctx, place, sidecar)
		if err != nil {
			return err
		}
		loopback, err := dashboard.ListenOnLoopback(*port)
		if err != nil {
			return fmt.Errorf("cannot serve the dashboard: %w; choose another --port", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "The dashboard of %s:\n\n  %s\n\nCtrl-C closes it.\n", printable(whose), loopback.URL())
		if !*noBrowser {
			defer openBrowser(loopback.URL())()
		}
		return dashboard.Serve(ctx, loopback, loopback.Guard(routes, web.Handler()))
	}
	return cmd
}

func dashboardRoutes(ctx context.Context, place *place, sidecar *target) (routes http.Handler, whose string, _ error) {
	cluster, err := place.choose(false)
	if err != nil {
		return nil, "", err
	} else if cluster == nil {
		up, err := dashboardOfUp(sidecar)
		return relayTo(up), "the local sidecar", err
	}
	operator, err := cluster.dashboard(ctx)
	if err != nil {
		return nil, "", err
	}
	// What would fail on the page is better said here.
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := api.Call[api.Session](asking, operator, api.GetSession, api.Request{}); err != nil {
		return nil, "", err
	}
	mux := http.NewServeMux()
	mux.Handle("/", relayTo(operator))
	dashboard.HandleEdits(mux, func(*http.Request) (dashboard.Editor, error) { return operator.Editor, nil })
	return mux, cluster.context + ", as " + operator.Editor.User, nil
}

// dashboard reaches the operator's API, for api.Call.
func (c *cluster) dashboard(ctx context.Context) (*kube.Remote, error) {
	remote, err := kube.Connect(ctx, c.config)
	return remote, c.explain(err)
}

func relayTo(server http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport:    server,
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost" },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { dashboard.Fail(w, err) },
	}
}

// openBrowser does what it can, since the address has been printed too. Other users can read a command
// line, so the browser gets the secret from a file, which the returned function removes.
func openBrowser(address string) (cleanUp func()) {
	directory, err := os.MkdirTemp("", "memlane-dashboard-")
	if err != nil {
		return func() {}
	}
	page := filepath.Join(directory, "open.html")
	if os.WriteFile(page, fmt.Appendf(nil, `<!doctype html><meta http-equiv="refresh" content="0;url=%s">`, html.EscapeString(address)), 0o600) == nil {
		go func() { _ = exec.Command("xdg-open", page).Run() }()
	}
	return func() { _ = os.RemoveAll(directory) }
}
