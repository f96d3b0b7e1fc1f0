package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/dashboard/local"
)

const topEvery = 2 * time.Second

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the busiest workloads, with their rates and latencies",
		Long: `Show the busiest workloads, with their rates and latencies. On a terminal the table keeps itself up to
date until Ctrl-C. In a cluster it covers each namespace that you may see, unless -n names one.`,
		Example: `  memlane top
  memlane top -n vision --sort latency
  memlane top -o json`,
		Args: cobra.NoArgs,
	}
	sidecar, place, output := addTargetFlags(cmd), addPlaceFlags(cmd), addOutputFlag(cmd)
	orders := api.Parameters["sort"].Values
	sort := cmd.Flags().String("sort", orders[0], "the order: "+strings.Join(orders, ", "))
	limit := cmd.Flags().Int("limit", 30, "the most workloads to show, up to 1000")
	once := cmd.Flags().Bool("once", false, "print the table once, even on a terminal")
	_ = cmd.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(orders, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !slices.Contains(orders, *sort) {
			return fmt.Errorf("--sort is %q; give one of %s", *sort, list(orders))
		}
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		query := url.Values{"sort": {*sort}, "limit": {strconv.Itoa(*limit)}}
		source, err := topSource(ctx, place, sidecar, query)
		if err != nil {
			return err
		}
		live := isTerminal(out) && !*once
		for shown := false; ; shown = true {
			asking, cancel := context.WithTimeout(ctx, patience)
			workloads, err := api.Call[api.WorkloadList](asking, source, api.ListWorkloads, api.Request{Query: query})
			cancel()
			var r report
			switch {
			case err != nil && !shown:
				return err
			case err != nil:
				r.row(err)
			case *output == outputJSON:
				return writeJSON(out, workloads)
			default:
				describeTop(&r, workloads)
			}
			if live {
				fmt.Fprint(out, "\x1b[H\x1b[2J")
			}
			if err := errors.Join(r.print(out), ctx.Err()); err != nil || !live {
				return err
			}
			time.Sleep(topEvery)
		}
	}
	return cmd
}

// topSource adds to the query the namespace that was asked for.
func topSource(ctx context.Context, place *place, sidecar *target, query url.Values) (http.RoundTripper, error) {
	cluster, err := place.choose(false)
	if err != nil {
		return nil, err
	} else if cluster != nil {
		query.Set("namespace", string(cluster.scope()))
		return cluster.dashboard(ctx)
	}
	if up, err := dashboardOfUp(sidecar); err == nil {
		return up, nil
	}
	nothing, err := local.LoadPolicyFile("")
	if err != nil {
		return nil, err
	}
	return &sampler{sidecar: sidecar, node: local.NewNode(sidecar.client(), nothing)}, nil
}

// sampler stands in for `memlane up` beside a sidecar that was started without it.
type sampler struct {
	sidecar *target
	node    *local.Node
	primed  bool
}

func (s *sampler) RoundTrip(request *http.Request) (*http.Response, error) {
	for sampled := false; !sampled; s.primed = true {
		export, err := s.sidecar.client().Metrics(request.Context())
		if err == nil {
			err = s.node.Take(export)
		}
		if err != nil {
			return nil, err
		}
		if sampled = s.primed; !sampled {
			time.Sleep(time.Second)
		}
	}
	s.node.Store.Advance(time.Now())
	answer := httptest.NewRecorder()
	s.node.Handler().ServeHTTP(answer, request)
	return answer.Result(), nil
}

func describeTop(r *report, workloads api.WorkloadList) {
	switch freshness := workloads.Freshness; {
	case freshness.NewestReport == nil:
		r.row("No telemetry has arrived yet; try again in ten seconds.")
		return
	case freshness.Stale:
		r.row(fmt.Sprintf("No telemetry has arrived for %s; `memlane check` may say why.", freshness.Now.Sub(*freshness.NewestReport).Round(time.Second)))
		r.endParagraph()
	}
	if workloads.Total == 0 {
		r.row("No workload that you may see is using memlane.")
		return
	}
	r.row("WORKLOAD", "CALLS/S", "SERVED/S", "ERRORS/S", "BYTES/S", "P50", "P99", "CPU", "TUNER")
	for _, w := range workloads.Items {
		name := w.Namespace + "/" + w.Name
		if w.Stale {
			r.row(name, "-", "-", "-", "-", "-", "-", "-", "(stopped)")
			continue
		}
		r.row(name, rateText(w.CallsPerSecond), rateText(w.ServedPerSecond), rateText(w.ErrorsPerSecond), size(int(w.BytesPerSecond)),
			latencyText(w.P50Seconds), latencyText(w.P99Seconds), fmt.Sprintf("%.0fm", w.CPUCores*1000), cmp.Or(w.Tuning, "-"))
	}
	if hidden := workloads.Total - len(workloads.Items); hidden > 0 {
		r.endParagraph()
		r.row(fmt.Sprintf("%d more; raise --limit to see them.", hidden))
	}
}

func rateText(perSecond float64) string {
	if perSecond == 0 || perSecond >= 10 {
		return fmt.Sprintf("%.0f", perSecond)
	}
	return fmt.Sprintf("%.1f", max(perSecond, 0.1))
}

func latencyText(seconds *float64) string {
	switch {
	case seconds == nil:
		return "-"
	case *seconds < 0.9995e-3:
		return fmt.Sprintf("%.3gus", *seconds*1e6)
	case *seconds < 0.9995:
		return fmt.Sprintf("%.3gms", *seconds*1e3)
	default:
		return fmt.Sprintf("%.3gs", *seconds)
	}
}
