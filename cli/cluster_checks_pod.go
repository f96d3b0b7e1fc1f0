package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/inject"
)

// podInquiry asks why a pod is not using memlane. Each vital check fills in what later ones read.
type podInquiry struct {
	*cluster
	name    string
	subject *corev1.Pod
	intent  inject.Intent
}

var podChecks = []clusterCheck[*podInquiry]{
	{name: "pod", run: (*podInquiry).checkExists, vital: true},
	{name: "request", run: (*podInquiry).checkRequest, vital: true},
	{name: "slot", run: (*podInquiry).checkSlot, vital: true},
	{name: "scheduling", run: (*podInquiry).checkScheduling, vital: true},
	{name: "node", run: (*podInquiry).checkNode},
	{name: "services", run: (*podInquiry).checkOwnServices},
	{name: "policy", run: (*podInquiry).checkPolicy},
}

const createAgain = "create the pod again, as `kubectl rollout restart` does"

func (q *podInquiry) checkExists(ctx context.Context) (_ []checkResult, err error) {
	if q.subject, err = q.pod(ctx, q.name); err != nil {
		return nil, err
	}
	return found(passed, fmt.Sprintf("%s/%s, of %s, in the cluster %s", q.namespace, q.subject.Name, v1alpha1.WorkloadOf(q.subject), q.context), ""), nil
}

func (q *podInquiry) checkRequest(ctx context.Context) ([]checkResult, error) {
	var namespace corev1.Namespace
	if err := q.api.Get(ctx, client.ObjectKey{Name: q.namespace}, &namespace); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	var mistakes error
	if q.intent, mistakes = inject.Read(q.subject, namespace.Labels); mistakes != nil {
		var results []checkResult
		for mistake := range strings.SplitSeq(mistakes.Error(), "\n") {
			results = append(results, foundIn(failed, mistake)...)
		}
		return results, nil
	}
	switch q.intent.Reason {
	case inject.OptedOut:
		return found(failed, "the pod has "+v1alpha1.AnnotationInject+": disabled", "set that to enabled in the pod's template"), nil
	case inject.NotRequested:
		if q.ownerIsAnnotated(ctx) {
			return found(failed, "memlane's annotations are on the pod's owner, where they have no effect", "move them to spec.template.metadata.annotations"), nil
		}
		return found(failed, "neither the pod nor its namespace asks for memlane", "add the annotation "+v1alpha1.AnnotationInject+": enabled to the pod's template"), nil
	case inject.ByNamespace:
		return found(passed, "its namespace has the label "+v1alpha1.AnnotationInject, ""), nil
	case inject.ByServe:
		return found(passed, "it has "+v1alpha1.AnnotationServe, ""), nil
	case inject.ByPreload:
		return found(passed, "it has "+v1alpha1.AnnotationPreload+": enabled", ""), nil
	case inject.BySlot:
		return found(passed, "it requests "+v1alpha1.ResourceIPC, ""), nil
	default:
		return found(passed, "it has "+v1alpha1.AnnotationInject+": enabled", ""), nil
	}
}

// ownerIsAnnotated need only look one step up, as a Deployment copies its annotations to its ReplicaSets.
func (q *podInquiry) ownerIsAnnotated(ctx context.Context) bool {
	reference := metav1.GetControllerOf(q.subject)
	if reference == nil {
		return false
	}
	var owner metav1.PartialObjectMetadata
	owner.SetGroupVersionKind(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind))
	err := q.api.Get(ctx, client.ObjectKey{Namespace: q.namespace, Name: reference.Name}, &owner)
	return err == nil && slices.ContainsFunc(inject.Annotations, func(key string) bool { return metav1.HasAnnotation(owner.ObjectMeta, key) })
}

func (q *podInquiry) checkSlot(context.Context) ([]checkResult, error) {
	var with, without []string
	for _, container := range slices.Concat(q.subject.Spec.Containers, q.subject.Spec.InitContainers) {
		if inject.HasSlot(container) {
			with = append(with, container.Name)
		} else {
			without = append(without, container.Name)
		}
	}
	switch {
	case len(with) > 0 && len(without) > 0:
		return found(passed, fmt.Sprintf("in %s, and not in %s (%s chooses)", list(with), list(without), v1alpha1.AnnotationContainers), ""), nil
	case len(with) > 0:
		return found(passed, "in "+list(with), ""), nil
	case q.intent.Reason == inject.ByNamespace:
		return found(failed, "the pod has none: it is older than the namespace's label or the installation, or is in kube-system or memlane's own namespace",
			createAgain+", and in those two namespaces annotate the pod itself"), nil
	}
	return found(failed, "the pod has none, so it was created while memlane was not installed", "run `memlane check --cluster`, then "+createAgain), nil
}

func (q *podInquiry) checkScheduling(context.Context) ([]checkResult, error) {
	pod := q.subject
	switch why := whyUnscheduled(pod); {
	case pod.Status.Reason == "UnexpectedAdmissionError":
		return found(failed, "the kubelet rejected the pod before memlane had registered, as it can after a reboot", createAgain), nil
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return found(failed, "the pod has ended", "check one that is running"), nil
	case pod.Spec.NodeName != "":
		return found(passed, "on "+pod.Spec.NodeName, ""), nil
	case why == "":
		return found(failed, "the scheduler has not placed the pod yet", "try again in a moment"), nil
	case strings.Contains(why, v1alpha1.ResourceDSAShared), strings.Contains(why, v1alpha1.ResourceDSADedicated):
		return found(failed, why, "provision more DSA queues, or set "+v1alpha1.AnnotationDSA+": auto"), nil
	case q.intent.ColocateRequired && strings.Contains(why, "pod affinity"):
		return found(failed, why, fmt.Sprintf("start a replica of %s on a node with room, or set %s: preferred", q.intent.Colocate, v1alpha1.AnnotationColocateMode)), nil
	case strings.Contains(why, v1alpha1.ResourceIPC), strings.Contains(why, v1alpha1.ResourcePreload):
		return found(failed, why, "run `memlane check --cluster`: those nodes have no sidecar, or no free slot"), nil
	default:
		return found(failed, why, "memlane is not the cause; see `kubectl describe pod`"), nil
	}
}

func (q *podInquiry) checkNode(ctx context.Context) ([]checkResult, error) {
	reports, err := q.offloadNodes(ctx)
	if err != nil {
		return nil, err
	}
	report := reportOf(reports, q.subject.Spec.NodeName)
	if report == nil {
		return found(failed, "no agent has reported from "+q.subject.Spec.NodeName, "run `memlane check --cluster`"), nil
	}
	return judgeNodes([]v1alpha1.OffloadNode{*report}, judgeSidecar, judgeGateway, judgeHugepages, judgeQueues), nil
}

func (q *podInquiry) checkOwnServices(ctx context.Context) ([]checkResult, error) {
	reports, err := q.offloadNodes(ctx)
	if err != nil {
		return nil, err
	}
	node, replicas := q.subject.Spec.NodeName, map[string]map[string]int32{}
	for _, service := range servicesIn(reports, "") {
		replicas[service.Name] = service.Replicas
	}
	var results []checkResult
	for _, name := range q.intent.Serves {
		if service := q.namespace + "/" + name; replicas[service][node] > 0 {
			results = append(results, found(passed, service+" is being served on "+node, "")...)
		} else {
			results = append(results, found(warned, "nothing serves "+service+" on "+node+" yet",
				"see that the program starts a server of exactly that name, in a container with a slot")...)
		}
	}
	if q.intent.Colocate == nil {
		return results, nil
	}
	switch service := q.intent.Colocate.String(); {
	case replicas[service][node] > 0:
		return append(results, found(passed, service+" has a replica on "+node, "")...), nil
	case len(replicas[service]) > 0:
		outcome, effect := failed, ""
		if report := reportOf(reports, node); report != nil && gatewayOf(&report.Status) != "" {
			outcome, effect = warned, ", so calls to it cross the network"
		}
		return append(results, found(outcome, fmt.Sprintf("%s has no replica on %s, only on %s%s", service, node, few(nodesOf(replicas[service])), effect),
			"set "+v1alpha1.AnnotationColocateMode+": required, or "+createAgain)...), nil
	default:
		return append(results, found(failed, service+" has no replica on any node", "start a pod whose "+v1alpha1.AnnotationServe+" has that name")...), nil
	}
}

func (q *podInquiry) checkPolicy(ctx context.Context) ([]checkResult, error) {
	policies, err := q.policies(ctx, client.InNamespace(q.namespace))
	if err != nil {
		return nil, err
	}
	selection := v1alpha1.SelectPolicy(q.subject, policies)
	if selection.Reason == v1alpha1.ReasonNamedMissing {
		return found(warned, "the built-in defaults apply: "+selection.Explanation, "create it, or correct "+v1alpha1.AnnotationPolicy), nil
	} else if selection.Policy == nil {
		return found(passed, "the built-in defaults apply: "+selection.Explanation, ""), nil
	}
	results := found(passed, selection.Policy.Name+": "+selection.Explanation, "")
	for _, lost := range selection.Overridden {
		if lost.Conflict {
			results = append(results, found(warned, lost.Policy.Name+" also selects the pod, but "+lost.Explanation, "make one selector more specific, or merge the policies")...)
		}
	}
	return results, nil
}
