package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"memlane.io/memlane/operator/api/admin"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show who holds how much memory, and which path calls take",
		Long:  "Shows the local sidecar's memory and calls, or a cluster's nodes and where each service runs.",
		Example: `  memlane status
  memlane status --channels
  memlane status --cluster
  memlane status -o json | jq .pool`,
		Args: cobra.NoArgs,
	}
	sidecar, where, output := addTargetFlags(cmd), addPlaceFlags(cmd), addOutputFlag(cmd)
	channels := cmd.Flags().Bool("channels", false, "also list each open channel")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if c, err := where.choose(false); err != nil {
			return err
		} else if c != nil {
			return c.showStatus(cmd, *output)
		}
		answer, err := sidecar.status(cmd.Context())
		if err != nil {
			return err
		}
		if *output == outputJSON {
			return writeJSON(cmd.OutOrStdout(), answer.JSON)
		}
		status := &answer.Value
		var r report
		describeNode(&r, status)
		describePods(&r, status.Pods)
		describeServices(&r, status.Services)
		describeCalls(&r, status.Workloads)
		if *channels {
			describeChannels(&r, status.Channels)
		}
		describeQueues(&r, status.Engine.DSA.Queues)
		describeProblems(&r, runChecks(status))
		return r.print(cmd.OutOrStdout())
	}
	return cmd
}

func describeNode(r *report, status *admin.Status) {
	pool, cpu := status.Pool, status.Engine.CPU
	uptime := time.Duration(status.UptimeSeconds) * time.Second
	r.row("Sidecar", fmt.Sprintf("%s, pid %d, up %s, at %s", status.Version, status.PID, uptime, status.Socket))
	r.row("Memory", fmt.Sprintf("%s of %s in %s (%s live, %s retired), and %s of rings",
		size(pool.UsedBytes), size(pool.LimitBytes), count(pool.Segments, "segment"),
		size(pool.LiveBytes), size(pool.RetiredBytes), size(pool.RingBytes)))
	r.row("Hugepages", fmt.Sprintf("%s: %s in use, %s free on the node",
		pool.Hugepages.State, size(pool.HugepageBytes), size(pool.Hugepages.FreeBytes)))
	r.row("Engine", fmt.Sprintf("%s (the CPU copies with %s on up to %s)",
		status.Engine.Auto, cpu.Kernel, count(cpu.Workers, "thread")))
	r.row("Calibration", status.CalibrationSource)
	r.endParagraph()
}

func describePods(r *report, pods []admin.PodStatus) {
	defer r.endParagraph()
	if len(pods) == 0 {
		r.row("No process is connected.")
		return
	}
	r.row("POD", "LIVE", "RETIRED", "QUOTA", "HELD AS")
	for _, pod := range pods {
		var accounts []string
		for _, account := range pod.Accounts {
			accounts = append(accounts, fmt.Sprint(account.Account, " ", size(account.LiveBytes+account.RetiredBytes)))
		}
		r.row(pod.Namespace+"/"+pod.Name, size(pod.LiveBytes), size(pod.RetiredBytes), size(pod.QuotaBytes), list(accounts))
	}
}

func describeServices(r *report, services []admin.ServiceStatus) {
	for i, service := range services {
		if i == 0 {
			r.row("SERVICE", "CLIENTS", "REPLICAS")
		}
		var replicas []string
		for _, replica := range service.Replicas {
			if replica.Draining {
				replica.Pod += " (draining)"
			}
			replicas = append(replicas, replica.Pod)
		}
		r.row(service.Namespace+"/"+service.Name, service.Clients, list(replicas))
	}
	r.endParagraph()
}

func describeCalls(r *report, workloads []admin.WorkloadStatus) {
	for i, workload := range workloads {
		if i == 0 {
			r.row("CALLER", "SERVICE", "DELIVERY", "CALLS", "FAILED", "REQUESTS", "REPLIES")
		}
		requests, replies := workload.Traffic.Requests, workload.Traffic.Replies
		r.row(workload.Namespace+"/"+workload.Workload, workload.Service, workload.Delivery,
			requests.Messages, replies.Failures, describeFlow(requests), describeFlow(replies))
	}
	r.endParagraph()
}

func describeChannels(r *report, channels []admin.ChannelStatus) {
	for i, channel := range channels {
		if i == 0 {
			r.row("CHANNEL", "CLIENT", "SERVER", "DELIVERY", "STATE", "CALLS", "REQUESTS", "REPLIES")
		}
		requests, replies := channel.Traffic.Requests, channel.Traffic.Replies
		r.row(channel.ID, channel.Client.Namespace+"/"+channel.Client.Pod, channel.Server.Namespace+"/"+channel.Server.Pod,
			channel.Delivery, channel.State, requests.Messages, describeFlow(requests), describeFlow(replies))
	}
	r.endParagraph()
}

// describeFlow gives the bytes and the share of messages on each path, as in "2Gi cpu 75%, inline 25%".
func describeFlow(flow admin.Flow) string {
	if flow.Messages == 0 {
		return "-"
	}
	text := size(flow.Bytes) + " " + describePaths(flow.Paths)
	copied := slices.DeleteFunc(slices.Clone(flow.Snapshots), func(path admin.PathCount) bool { return path.Path == "inline" })
	if len(copied) > 0 {
		text += " + snapshot " + describePaths(copied)
	}
	return text
}

func describePaths(paths []admin.PathCount) string {
	if len(paths) == 1 {
		return paths[0].Path
	}
	total := 0.0
	for _, path := range paths {
		total += float64(path.Messages)
	}
	busiestFirst := func(a, b admin.PathCount) int { return cmp.Compare(b.Messages, a.Messages) }
	var shares []string
	for _, path := range slices.SortedStableFunc(slices.Values(paths), busiestFirst) {
		if share := 100 * float64(path.Messages) / total; share < 1 {
			shares = append(shares, path.Path+" <1%")
		} else {
			shares = append(shares, fmt.Sprintf("%s %.0f%%", path.Path, share))
		}
	}
	return list(shares)
}

func describeQueues(r *report, queues []admin.DSAQueueStatus) {
	for i, queue := range queues {
		if i == 0 {
			r.row("DSA QUEUE", "STATE", "PATH", "PROCESSED", "PROBLEM")
		}
		r.row(queue.Name, queue.State, cmp.Or(valueOf(queue.Path), "-"), size(queue.Bytes), cmp.Or(valueOf(queue.Problem).Reason, "-"))
	}
	r.endParagraph()
}

// describeProblems ends a report with what `check` would find, so that no fallback goes unseen.
func describeProblems(r *report, results []checkResult) {
	r.endParagraph()
	for _, result := range results {
		if result.Remedy != "" {
			r.row(fmt.Sprintf("%s: %s; %s", result.Outcome.label(), result.Detail, result.Remedy))
		}
	}
}
