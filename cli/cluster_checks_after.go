package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/inject"
)

const (
	nameLabel      = "app.kubernetes.io/name"
	componentLabel = "app.kubernetes.io/component"
	// recentRefusal is longer than a controller's longest wait between attempts.
	recentRefusal = 20 * time.Minute
)

var afterInstallChecks = []clusterCheck[*cluster]{
	{name: "kubernetes", run: (*cluster).checkKubernetes, vital: true},
	{name: "resources", run: (*cluster).checkResources, vital: true},
	{name: "operator", run: (*cluster).checkOperator},
	{name: "webhook", run: (*cluster).checkWebhook},
	{name: "injection", run: (*cluster).checkInjection},
	{name: "node-pods", run: (*cluster).checkNodePods},
	{name: "slots", run: (*cluster).checkSlots},
	{name: "sidecars", run: onEachNode(judgeSidecar)},
	{name: "gateway", run: onEachNode(judgeGateway)},
	{name: "hugepages", run: onEachNode(judgeHugepages)},
	{name: "dsa", run: onEachNode(judgeQueues)},
	{name: "services", run: (*cluster).checkServices},
	{name: "policies", run: (*cluster).checkPolicies},
	{name: "admission", run: (*cluster).checkRefusals},
}

func component(name string) client.MatchingLabels {
	return client.MatchingLabels{nameLabel: "memlane", componentLabel: name}
}

func (c *cluster) checkResources(ctx context.Context) ([]checkResult, error) {
	for _, kind := range []client.ObjectList{&v1alpha1.OffloadPolicyList{}, &v1alpha1.OffloadNodeList{}} {
		// A user who may not list them can still learn from the other checks.
		if err := c.api.List(ctx, kind, client.InNamespace(c.namespace), client.Limit(1)); apierrors.IsNotFound(err) {
			return nil, c.notInstalled()
		} else if apierrors.IsForbidden(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	return found(passed, "OffloadPolicy and OffloadNode are served", ""), nil
}

func (c *cluster) checkOperator(ctx context.Context) ([]checkResult, error) {
	var deployments appsv1.DeploymentList
	if err := c.api.List(ctx, &deployments, component("operator")); err != nil {
		return nil, err
	}
	if len(deployments.Items) == 0 {
		return found(failed, "there is no operator", "run `helm upgrade --install`"), nil
	}
	operator := deployments.Items[0]
	wanted := ptr.Deref(operator.Spec.Replicas, 1)
	if wanted == 0 {
		return found(failed, "the operator is scaled to 0, so no new pod can use memlane",
			fmt.Sprintf("run `kubectl -n %s scale deployment/%s --replicas 2`", operator.Namespace, operator.Name)), nil
	}
	return c.judgeReplicas(ctx, operator.Namespace, "operator", operator.Status.ReadyReplicas, wanted)
}

func (c *cluster) checkNodePods(ctx context.Context) ([]checkResult, error) {
	var daemonSets appsv1.DaemonSetList
	if err := c.api.List(ctx, &daemonSets, component("node")); err != nil {
		return nil, err
	}
	var ready, wanted int32
	for _, daemonSet := range daemonSets.Items {
		ready, wanted = ready+daemonSet.Status.NumberReady, wanted+daemonSet.Status.DesiredNumberScheduled
	}
	if wanted == 0 {
		return found(failed, "no node is to run memlane", "install the chart with a nodeSelector and tolerations that fit some nodes"), nil
	}
	return c.judgeReplicas(ctx, daemonSets.Items[0].Namespace, "node", ready, wanted)
}

// judgeReplicas names what holds up the first pod that is not ready.
func (c *cluster) judgeReplicas(ctx context.Context, namespace, name string, ready, wanted int32) ([]checkResult, error) {
	detail := fmt.Sprintf("%d of %s ready in %s", ready, count(int(wanted), "pod"), namespace)
	if ready >= wanted {
		return found(passed, detail, ""), nil
	}
	outcome := warned
	if ready == 0 {
		outcome = failed
	}
	var pods corev1.PodList
	if err := c.api.List(ctx, &pods, client.InNamespace(namespace), component(name)); err != nil {
		return nil, err
	}
	for i := range pods.Items {
		if cause, remedy := holdUp(&pods.Items[i]); cause != "" {
			return found(outcome, fmt.Sprintf("%s: %s %s", detail, pods.Items[i].Name, cause), remedy), nil
		}
	}
	return found(outcome, detail, fmt.Sprintf("see why pods are not created with `kubectl -n %s get events`", namespace)), nil
}

// holdUp is empty for a pod of memlane's own that is ready.
func holdUp(pod *corev1.Pod) (cause, remedy string) {
	if why := whyUnscheduled(pod); why != "" {
		return "is not scheduled: " + why, "free what it lacks, or lower the chart's requests, such as its hugepages"
	}
	for _, container := range pod.Status.ContainerStatuses {
		waiting := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		switch {
		case container.Ready:
		case strings.Contains(waiting.Reason, "Image") && container.Name == "envoy":
			return "cannot pull " + container.Image, "copy it to a registry that the nodes reach and set the chart's gateway.image, or set gateway.enabled=false"
		case strings.Contains(waiting.Reason, "Image"):
			return "cannot pull " + container.Image, "push the images of `make images` to a registry that the nodes reach, and set the chart's image values"
		default:
			return fmt.Sprintf("waits for %s (%s)", container.Name, cmp.Or(waiting.Reason, "not ready")),
				fmt.Sprintf("see `kubectl -n %s logs %s -c %s`", pod.Namespace, pod.Name, container.Name)
		}
	}
	return "", ""
}

func whyUnscheduled(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			// The rest of the scheduler's message is about its plug-ins and preemption.
			why, _, _ := strings.Cut(cmp.Or(condition.Message, condition.Reason), ". ")
			return why
		}
	}
	return ""
}

func (c *cluster) checkWebhook(ctx context.Context) ([]checkResult, error) {
	var configurations admissionregistrationv1.MutatingWebhookConfigurationList
	if err := c.api.List(ctx, &configurations, client.MatchingLabels{nameLabel: "memlane"}); err != nil {
		return nil, err
	}
	if len(configurations.Items) == 0 {
		return found(failed, "there is no webhook, so annotations have no effect", "run `helm upgrade --install`, then create the annotated pods again"), nil
	}
	for _, webhook := range configurations.Items[0].Webhooks {
		if len(webhook.ClientConfig.CABundle) == 0 {
			return found(failed, webhook.Name+" has no certificate", "the operator writes it once it runs; see its log"), nil
		}
	}
	return found(passed, "it is registered, with a certificate", ""), nil
}

// checkInjection goes the whole way from the API server to the webhook, and creates nothing.
func (c *cluster) checkInjection(ctx context.Context) ([]checkResult, error) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, GenerateName: "memlane-check-", Annotations: map[string]string{v1alpha1.AnnotationInject: "enabled"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "check", Image: "memlane", SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             ptr.To(true),
			AllowPrivilegeEscalation: ptr.To(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}}},
	}
	switch err := c.api.Create(ctx, pod, client.DryRunAll); {
	case err != nil && strings.Contains(err.Error(), `memlane.io"`):
		return found(failed, err.Error(), "start the operator, and let the API server reach its pods' port 9443 through any firewall or NetworkPolicy"), nil
	case err != nil:
		//nolint:nilerr // Not being allowed to try is this check's finding, and no reason to stop the others.
		return found(warned, "not checked: "+err.Error(), "give -n a namespace where this user may create pods"), nil
	case !slices.ContainsFunc(pod.Spec.Containers, inject.HasSlot):
		return found(failed, "an annotated pod would get no slot", "run `helm upgrade --install` to restore the webhook"), nil
	}
	return found(passed, "a dry run gave an annotated pod a slot", ""), nil
}

func (c *cluster) checkSlots(ctx context.Context) ([]checkResult, error) {
	var nodes corev1.NodeList
	if err := c.api.List(ctx, &nodes); err != nil {
		return nil, err
	}
	reports, err := c.offloadNodes(ctx)
	if err != nil {
		return nil, err
	}
	var findings nodesByFinding
	offering := 0
	for _, node := range nodes.Items {
		if slots := node.Status.Allocatable[v1alpha1.ResourceIPC]; !slots.IsZero() {
			offering++
		} else if report := reportOf(reports, node.Name); report != nil && !isStale(report) {
			findings.add(node.Name, failed, "the kubelet offers no "+v1alpha1.ResourceIPC+"; see the log of the device-plugin container there")
		}
	}
	if offering == 0 {
		return found(failed, "no node offers "+v1alpha1.ResourceIPC+", so annotated pods stay Pending", "get the node pods ready, and see their device-plugin logs"), nil
	}
	return append(found(passed, fmt.Sprintf("%s is on %d of %s", v1alpha1.ResourceIPC, offering, count(len(nodes.Items), "node")), ""), findings.results()...), nil
}

func (c *cluster) checkServices(ctx context.Context) ([]checkResult, error) {
	reports, err := c.offloadNodes(ctx)
	if err != nil {
		return nil, err
	}
	services := servicesIn(reports, string(c.scope()))
	var results []checkResult
	for _, service := range services {
		results = append(results, service.problems()...)
	}
	return orPassed(results, count(len(services), "service")+", and no client without a replica"), nil
}

func (c *cluster) checkPolicies(ctx context.Context) ([]checkResult, error) {
	policies, err := c.policies(ctx, c.scope())
	if err != nil {
		return nil, err
	}
	var results []checkResult
	for i := range policies {
		results = append(results, policyProblems(&policies[i])...)
	}
	return orPassed(results, "no conflict or invalid selector"), nil
}

func policyProblems(policy *v1alpha1.OffloadPolicy) []checkResult {
	var results []checkResult
	name := policy.Namespace + "/" + policy.Name
	if accepted := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.PolicyAccepted); accepted != nil && accepted.Status == metav1.ConditionFalse {
		results = found(failed, name+": "+accepted.Message, fmt.Sprintf("run `memlane policy set -n %s %s selector=KEY=VALUE`", policy.Namespace, policy.Name))
	}
	if conflict := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.PolicyConflicted); conflict != nil && conflict.Status == metav1.ConditionTrue {
		results = append(results, foundIn(warned, name+": "+conflict.Message)...)
	}
	return results
}

// checkRefusals finds the pods that do not exist because the webhook refused them.
func (c *cluster) checkRefusals(ctx context.Context) ([]checkResult, error) {
	var events corev1.EventList
	if err := c.api.List(ctx, &events, c.scope(), client.MatchingFields{"reason": "FailedCreate"}); err != nil {
		return nil, err
	}
	var results []checkResult
	for _, event := range events.Items {
		_, why, ours := strings.Cut(event.Message, `memlane.io" denied the request: `)
		if !ours || time.Since(event.LastTimestamp.Time) > recentRefusal {
			continue
		}
		owner := event.InvolvedObject
		result := foundIn(warned, fmt.Sprintf("a pod of %s %s/%s was refused lately: %s", owner.Kind, owner.Namespace, owner.Name, why))[0]
		if !slices.Contains(results, result) {
			results = append(results, result)
		}
	}
	return orPassed(results, "no controller's pod was refused lately"), nil
}
