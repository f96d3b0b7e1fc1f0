package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/deviceplugin/report"
	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// observation is everything that goes into a node's status.
type observation struct {
	// Nil if the sidecar did not answer.
	sidecar *admin.Status
	// Why the node is not ready.
	trouble error
	refused []admin.RefusedPolicy
	devices report.Report
	// Nil if the node has none.
	gateway *gatewayReport
}

// describe builds a status. While the sidecar is away, what it last said stays: its channels do too.
func describe(previous v1alpha1.OffloadNodeStatus, seen observation) v1alpha1.OffloadNodeStatus {
	status := *previous.DeepCopy()
	set := func(kind string, holds bool, reason, message string) {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf("%.2000s", message)}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	switch {
	case seen.trouble != nil:
		set(v1alpha1.NodeReady, false, "NotServing", seen.trouble.Error())
	case len(seen.refused) > 0:
		first := seen.refused[0]
		set(v1alpha1.NodeReady, false, "PolicyRefused", fmt.Sprintf("pod %s/%s keeps its old policy: %s", first.Namespace, first.Pod, first.Error))
	default:
		set(v1alpha1.NodeReady, true, "Serving", "the sidecar answers and has the node's policies")
	}
	seen.gateway.describe(&status)
	sidecar := seen.sidecar
	if sidecar == nil {
		return status
	}

	status.Version, status.Engine, status.Pods = sidecar.Version, string(sidecar.Engine.Auto), 0
	for _, p := range sidecar.Pods {
		if len(p.Pids) > 0 {
			status.Pods++
		}
	}
	pages := sidecar.Pool.Hugepages
	status.Pool = v1alpha1.NodePool{
		Limit:     *resource.NewQuantity(int64(sidecar.Pool.LimitBytes), resource.BinarySI),
		Used:      *resource.NewQuantity(int64(sidecar.Pool.UsedBytes), resource.BinarySI),
		Hugepages: string(pages.State),
	}
	switch {
	case pages.State == admin.HugepageStateActive:
		set(v1alpha1.NodeHugepages, true, "Active", "new segments get hugepages")
	case pages.Reason != nil && pages.Remedy != nil:
		set(v1alpha1.NodeHugepages, false, camelCase(string(pages.State)), *pages.Reason+"; "+*pages.Remedy)
	default:
		set(v1alpha1.NodeHugepages, false, camelCase(string(pages.State)), "the sidecar runs without hugepages; turn them on in the chart's values")
	}

	status.Queues = queuesOf(sidecar.Engine.DSA, seen.devices)
	// The plugin knows more: the sidecar sees only the device nodes that it was given.
	if problem := sidecar.Engine.DSA.Problem; problem == nil {
		set(v1alpha1.NodeDSA, true, "Healthy", "the sidecar copies with "+string(sidecar.Engine.DSA.Engine))
	} else {
		problem = cmp.Or(seen.devices.Problem, problem)
		set(v1alpha1.NodeDSA, false, camelCase(problem.Code), problem.Reason+"; "+problem.Remedy)
	}
	if problems := seen.devices.Provisioning; len(problems) > 0 {
		set(v1alpha1.NodeProvisioned, false, camelCase(problems[0].Code), problems[0].Reason+"; "+problems[0].Remedy)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.NodeProvisioned)
	}
	status.Calibration = sidecar.NodeCalibration()
	status.Services = servicesOf(sidecar.Services)
	return status
}

// queuesOf lists the plugin's queues, and the sidecar's where that adds something.
func queuesOf(sidecar admin.DSAStatus, devices report.Report) []v1alpha1.NodeQueue {
	var queues []v1alpha1.NodeQueue
	add := func(name, mode string, state admin.DSAQueueState, problem *report.Problem) {
		q := v1alpha1.NodeQueue{Name: name, Mode: mode, State: string(state)}
		if problem != nil {
			q.Problem, q.Remedy = problem.Reason, problem.Remedy
		}
		queues = append(queues, q)
	}
	for _, q := range devices.Queues {
		add(q.Name, q.Mode, q.State, q.Problem)
	}
	for _, q := range sidecar.Queues {
		if q.Limits != nil && !slices.ContainsFunc(devices.Queues, func(known report.Queue) bool { return known.Name == q.Name }) {
			add(q.Name, string(q.Limits.Mode), q.State, q.Problem)
		}
	}
	return queues
}

func servicesOf(services []admin.ServiceStatus) []v1alpha1.NodeService {
	var listed []v1alpha1.NodeService
	for _, service := range services {
		entry := v1alpha1.NodeService{
			Namespace: service.Namespace, Name: service.Name,
			Clients: int32(service.Clients), RefusedClients: int32(service.RefusedClients),
		}
		for _, replica := range service.Replicas {
			if !replica.Draining {
				entry.Replicas++
			}
		}
		listed = append(listed, entry)
	}
	// A client may ask for any names that it likes, and the object has a size limit.
	slices.SortStableFunc(listed, func(a, b v1alpha1.NodeService) int { return int(min(b.Replicas, 1) - min(a.Replicas, 1)) })
	return listed[:min(len(listed), 512)]
}

// camelCase turns a code such as no-driver into a condition's reason.
func camelCase(code string) string {
	var reason strings.Builder
	for word := range strings.FieldsFuncSeq(code, func(c rune) bool { return c == '-' }) {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return cmp.Or(reason.String(), "Unknown")
}
