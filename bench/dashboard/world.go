package dashboard

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/telemetry"
	"memlane.io/memlane/operator/telemetry/simulated"
)

const (
	workloadsPerNamespace = 50
	podsPerWorkload       = 2
	// Each pod makes small and large calls to the next workload, and answers the one before.
	smallCallsPerSecond, largeCallsPerSecond = 90, 10
)

// world is the made-up cluster.
type world struct {
	sidecars []simulated.Sidecar
	pods     []metav1.PartialObjectMetadata
	policies []v1alpha1.OffloadPolicy
	nodes    []v1alpha1.OffloadNode
}

var defaults = []telemetry.Setting{
	{Key: "offloadThreshold", Value: "1048576"}, {Key: "cacheInjection", Value: "auto"}, {Key: "engine", Value: "cpu"},
	{Key: "polling.strategy", Value: "hybrid"}, {Key: "polling.spinBudget", Value: "200us"}, {Key: "polling.deferFraction", Value: "0.9"},
	{Key: "copyThreads", Value: "4"}, {Key: "mode", Value: "pipelined"}, {Key: "pipelineDepth", Value: "4"},
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func newWorld(nodes, workloads int, started time.Time) *world {
	w := &world{sidecars: make([]simulated.Sidecar, nodes)}
	for i := range w.sidecars {
		w.sidecars[i] = simulated.Sidecar{Node: nodeName(i), Started: started}
		w.nodes = append(w.nodes, offloadNode(nodeName(i)))
	}
	settings := make([]telemetry.Setting, len(defaults))
	for i, setting := range defaults {
		settings[i], settings[i].Source = setting, "default"
	}
	owner := func(i int) (string, v1alpha1.Workload) {
		i = (i + workloads) % workloads
		return fmt.Sprintf("team-%03d", i/workloadsPerNamespace), v1alpha1.Workload{Kind: "Deployment", Name: fmt.Sprintf("stage-%05d", i)}
	}
	name := func(i int) telemetry.Name {
		namespace, workload := owner(i)
		return telemetry.Name{Namespace: namespace, Name: workload.ID()}
	}
	for i := range workloads {
		made := telemetry.Flow{Service: name(i + 1), Peer: name(i + 1), Operation: "infer", Path: "shared"}
		served := telemetry.Flow{Served: true, Service: name(i), Peer: name(i - 1), Operation: "infer", Path: "shared"}
		latency := time.Duration(20+i%200) * time.Microsecond
		workload := simulated.Workload{Name: name(i), Cores: 0.25, Settings: settings, Calls: []simulated.Calls{
			{Flow: made, PerSecond: smallCallsPerSecond, Bytes: 40 << 10, Latency: latency},
			{Flow: made, PerSecond: largeCallsPerSecond, Bytes: 3 << 20, Latency: 20 * latency},
			{Flow: served, PerSecond: smallCallsPerSecond + largeCallsPerSecond, Bytes: 512, Latency: latency},
		}}
		namespace, deployment := owner(i)
		w.policies = append(w.policies, defaultPolicy(namespace, deployment))
		for replica := range podsPerWorkload {
			sidecar := &w.sidecars[(i*podsPerWorkload+replica)%nodes]
			sidecar.Workloads = append(sidecar.Workloads, workload)
			w.pods = append(w.pods, pod(namespace, deployment, replica))
		}
	}
	return w
}

func metadata(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: "00000000-0000-0000-0000-000000000000", ResourceVersion: "1", Generation: 1, CreationTimestamp: metav1.Now()}
}

func pod(namespace string, workload v1alpha1.Workload, replica int) metav1.PartialObjectMetadata {
	meta := metadata(namespace, fmt.Sprintf("%s-7d9f8b6c5d-%05d", workload.Name, replica))
	meta.Labels = map[string]string{"app": workload.Name, "pod-template-hash": "7d9f8b6c5d", v1alpha1.LabelInjected: "true", v1alpha1.LabelServePrefix + workload.Name: "true"}
	meta.Annotations = map[string]string{v1alpha1.AnnotationWorkload: workload.String(), v1alpha1.AnnotationServe: workload.Name}
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: workload.Name + "-7d9f8b6c5d", UID: meta.UID}}
	return metav1.PartialObjectMetadata{ObjectMeta: meta}
}

// defaultPolicy is as the operator leaves one, so that its controller has nothing to write.
func defaultPolicy(namespace string, workload v1alpha1.Workload) v1alpha1.OffloadPolicy {
	condition := func(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: 1, LastTransitionTime: metav1.Now()}
	}
	return v1alpha1.OffloadPolicy{
		ObjectMeta: metadata(namespace, workload.ID()),
		Spec: v1alpha1.OffloadPolicySpec{
			Mode: "auto", Engine: "auto", CacheInjection: "auto", Delivery: "auto", Remote: "fallback", Autotune: v1alpha1.Autotune{Mode: "recommend", Objective: "latency"},
		},
		Status: v1alpha1.OffloadPolicyStatus{
			ObservedGeneration: 1, Pods: podsPerWorkload,
			Workloads: []v1alpha1.WorkloadStatus{{Workload: workload, Pods: podsPerWorkload, Reason: v1alpha1.ReasonDefault}},
			Conditions: []metav1.Condition{
				condition(v1alpha1.PolicyAccepted, metav1.ConditionTrue, "Valid", ""),
				condition(v1alpha1.PolicyInUse, metav1.ConditionTrue, "GovernsPods", workload.String()),
				condition(v1alpha1.PolicyConflicted, metav1.ConditionFalse, "NoConflict", ""),
			},
		},
	}
}

func offloadNode(name string) v1alpha1.OffloadNode {
	node := v1alpha1.OffloadNode{ObjectMeta: metadata("", name), Status: v1alpha1.OffloadNodeStatus{
		HeartbeatTime: metav1.Now(), Version: v1alpha1.Release, Engine: "cpu", Calibration: v1alpha1.NodeCalibration{Source: "measured"},
		Conditions: []metav1.Condition{{Type: v1alpha1.NodeReady, Status: metav1.ConditionTrue, Reason: "Serving", LastTransitionTime: metav1.Now()}},
	}}
	for i, path := range []string{"cached", "streaming", "workers"} {
		node.Status.Calibration.Paths = append(node.Status.Calibration.Paths, v1alpha1.NodePath{Engine: "cpu", Path: path, FixedNanoseconds: int64(i) * 5000, BytesPerSecond: int64(i+1) * 8e9})
	}
	return node
}
