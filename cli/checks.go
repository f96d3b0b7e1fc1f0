package cli

import (
	"fmt"
	"slices"
	"strings"

	"memlane.io/memlane/operator/api/admin"
)

type outcome string

const (
	passed outcome = "ok"
	// warned means that calls work, but not as well as they could.
	warned outcome = "warning"
	failed outcome = "failed"
)

// label introduces a result that is shown alone.
func (o outcome) label() string {
	if o == passed {
		return "note"
	}
	return string(o)
}

type checkResult struct {
	Name    string  `json:"name"`
	Outcome outcome `json:"outcome"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy,omitempty"`
}

// checks look at a running sidecar's status. One that does not apply to it gives no result.
var checks = []struct {
	name string
	run  func(*admin.Status) []checkResult
}{
	{"version", checkVersion},
	{"agent", checkAgent},
	{"hugepages", checkHugepages},
	{"pool", checkPool},
	{"placement", checkPlacement},
	{"services", checkServices},
	{"calibration", checkCalibration},
	{"dsa", checkQueues},
	{"copies", checkCopies},
	{"telemetry", checkTelemetry},
}

func runChecks(status *admin.Status) []checkResult {
	var results []checkResult
	for _, check := range checks {
		for _, result := range check.run(status) {
			result.Name = check.name
			results = append(results, result)
		}
	}
	return results
}

func found(outcome outcome, detail, remedy string) []checkResult {
	return []checkResult{{Outcome: outcome, Detail: detail, Remedy: remedy}}
}

func checkVersion(status *admin.Status) []checkResult {
	if status.Version == version {
		return found(passed, "the CLI and the sidecar are both "+version, "")
	}
	return found(warned, fmt.Sprintf("the CLI is %s and the sidecar is %s", version, status.Version), "upgrade the older one")
}

func checkAgent(status *admin.Status) []checkResult {
	switch {
	case status.Identity != admin.IdentityModeAgent:
		return nil
	case status.AgentConnected:
		return found(passed, "an agent is identifying processes", "")
	default:
		return found(failed, "no agent is watching, so no new process can connect", "start the agent, or run the sidecar with --identity local")
	}
}

func checkHugepages(status *admin.Status) []checkResult {
	hugepages := status.Pool.Hugepages
	reason, remedy := valueOf(hugepages.Reason), valueOf(hugepages.Remedy)
	switch hugepages.State {
	case admin.HugepageStateOff:
		return found(passed, "turned off with --hugepages off", "")
	case admin.HugepageStateFallback:
		return found(warned, "segments get ordinary pages, because "+reason, remedy)
	case admin.HugepageStateExhausted:
		return found(failed, "hugepages are required, and "+reason, remedy)
	default:
		return found(passed, fmt.Sprintf("in use, with %s free", size(hugepages.FreeBytes)), "")
	}
}

func checkPool(status *admin.Status) []checkResult {
	pool := status.Pool
	detail := fmt.Sprintf("%s of the pool's %s is in use", size(pool.UsedBytes), size(pool.LimitBytes))
	results := found(passed, detail, "")
	if pool.UsedBytes > pool.LimitBytes/10*9 {
		results = found(warned, detail, "raise the sidecar's --memory, or lower memory.quota for the pods that hold the most")
	}
	if pool.UnclaimedBytes > 0 {
		results = append(results, found(warned,
			size(pool.UnclaimedBytes)+" is mapped by processes that are no longer connected",
			"`grep -l memfd:memlane /proc/*/maps` lists who maps segments; the memory returns when they exit")...)
	}
	return results
}

func checkPlacement(status *admin.Status) []checkResult {
	if status.Pool.PlacementProblem == nil {
		return nil
	}
	return found(warned, "a segment missed the NUMA node of its policy", *status.Pool.PlacementProblem)
}

func checkServices(status *admin.Status) (results []checkResult) {
	for _, service := range status.Services {
		name := service.Namespace + "/" + service.Name
		isRemote := func(channel admin.ChannelStatus) bool { return channel.Service == name && channel.Delivery == "remote" }
		switch {
		case len(service.Replicas) == 0 && slices.ContainsFunc(status.Channels, isRemote):
			results = append(results, found(warned,
				fmt.Sprintf("%s has %s here, whose calls go to another node", name, count(service.Clients, "client")),
				"for shared memory, run a replica on this node")...)
		case len(service.Replicas) == 0:
			results = append(results, found(warned,
				fmt.Sprintf("%s has %s and no replica", name, count(service.Clients, "client")),
				"start its server, or check the name")...)
		case service.RefusedClients > 0:
			results = append(results, found(warned,
				fmt.Sprintf("%s refuses %s", name, count(service.RefusedClients, "client")),
				"the client's error says why; a caller from another namespace needs `allow` in the server's policy")...)
		}
	}
	return results
}

func checkCalibration(status *admin.Status) []checkResult {
	if status.CalibrationSource == admin.CalibrationSourceBuiltIn {
		return found(warned, "copies are planned with built-in figures, not this node's", "run `memlane calibrate`")
	}
	return found(passed, "this node has been measured", "")
}

func checkQueues(status *admin.Status) (results []checkResult) {
	dsa := status.Engine.DSA
	problem := valueOf(dsa.Problem)
	for _, queue := range dsa.Queues {
		if queue.State == admin.DSAQueueStateFailed || queue.State == admin.DSAQueueStateStalled {
			cause := valueOf(queue.Problem)
			results = append(results, found(failed, fmt.Sprintf("%s queue %s has %s: %s", dsa.Engine, queue.Name, queue.State, cause.Reason), cause.Remedy)...)
		}
	}
	healthy := slices.DeleteFunc(slices.Clone(dsa.Queues), func(queue admin.DSAQueueStatus) bool {
		return queue.State != admin.DSAQueueStateHealthy
	})
	switch {
	case len(healthy) > 0:
		return append(found(passed, count(len(healthy), "healthy "+string(dsa.Engine)+" queue"), ""), results...)
	case len(results) > 0:
		return results
	case dsa.Expected:
		return found(failed, problem.Reason, problem.Remedy)
	default:
		return found(passed, "the CPU copies: "+problem.Reason, "")
	}
}

// checkCopies finds copies that the CPU did in place of the engine that was asked for.
func checkCopies(status *admin.Status) (results []checkResult) {
	for _, workload := range status.Workloads {
		for _, fallback := range slices.Concat(workload.Traffic.Requests.Fallbacks, workload.Traffic.Replies.Fallbacks) {
			outcome := warned
			if fallback.Reason == "below-threshold" || fallback.Reason == "strided" {
				outcome = passed // The CPU is the better choice for these.
			}
			cause, remedy, _ := strings.Cut(fallback.Explanation, "; ")
			results = append(results, found(outcome, fmt.Sprintf("for %s between %s/%s and %s, %s",
				count(fallback.Messages, "message"), workload.Namespace, workload.Workload, workload.Service, cause), remedy)...)
		}
	}
	return results
}
