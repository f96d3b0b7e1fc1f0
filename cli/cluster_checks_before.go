package cli

import (
	"context"
	"fmt"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	// oldestKubernetes made webhook match conditions stable.
	oldestKubernetes = utilversion.MajorMinor(1, 30)
	// oldestKernel has MADV_POPULATE_WRITE, with which every segment is mapped.
	oldestKernel = utilversion.MajorMinor(5, 14)
)

const podSecurityLabel = "pod-security.kubernetes.io/enforce"

var beforeInstallChecks = []clusterCheck[*cluster]{
	{name: "kubernetes", run: (*cluster).checkKubernetes, vital: true},
	{name: "permissions", run: (*cluster).checkPermissions},
	{name: "namespace", run: (*cluster).checkInstallNamespace},
	{name: "release", run: (*cluster).checkNoRelease},
	{name: "nodes", run: (*cluster).checkNodesSuit},
	{name: "hugepages", run: (*cluster).checkHugepagesReserved},
}

func (c *cluster) checkKubernetes(context.Context) ([]checkResult, error) {
	server, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return nil, err
	}
	info, err := server.ServerVersion()
	if err != nil {
		return nil, err
	}
	detail := fmt.Sprintf("the cluster %s runs %s", c.context, info.GitVersion)
	if isOlder(info.GitVersion, oldestKubernetes) {
		return found(failed, detail, fmt.Sprintf("upgrade it to %s or later", oldestKubernetes)), nil
	}
	return found(passed, detail, ""), nil
}

// isOlder is false for a version that cannot be read.
func isOlder(text string, oldest *utilversion.Version) bool {
	parsed, err := utilversion.ParseGeneric(text)
	return err == nil && parsed.LessThan(oldest)
}

func (c *cluster) checkPermissions(ctx context.Context) ([]checkResult, error) {
	var denied []string
	for _, needed := range []authorizationv1.ResourceAttributes{
		{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"},
		{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterroles"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterrolebindings"},
		{Group: "apps", Resource: "daemonsets", Namespace: c.namespace},
		{Group: "apps", Resource: "deployments", Namespace: c.namespace},
		{Resource: "secrets", Namespace: c.namespace},
	} {
		needed.Verb = "create"
		if allowed, err := c.may(ctx, needed); err != nil {
			return nil, err
		} else if !allowed {
			denied = append(denied, needed.Resource)
		}
	}
	if len(denied) > 0 {
		return found(failed, "this user may not create "+list(denied), "install as a cluster administrator"), nil
	}
	return found(passed, "this user may create the chart's resources", ""), nil
}

func (c *cluster) checkInstallNamespace(ctx context.Context) ([]checkResult, error) {
	var namespace corev1.Namespace
	if err := c.api.Get(ctx, client.ObjectKey{Name: c.namespace}, &namespace); apierrors.IsNotFound(err) {
		return found(passed, c.namespace+" does not exist yet, so install with --create-namespace", ""), nil
	} else if err != nil {
		return nil, err
	}
	if level := namespace.Labels[podSecurityLabel]; level != "" && level != "privileged" {
		return found(failed, fmt.Sprintf("%s enforces the Pod Security level %s, and the node pods need hostPID and host paths", c.namespace, level),
			fmt.Sprintf("install in a namespace of its own, with the label %s=privileged", podSecurityLabel)), nil
	}
	return found(passed, "no Pod Security label on "+c.namespace+" keeps the node pods out", ""), nil
}

func (c *cluster) checkNoRelease(ctx context.Context) ([]checkResult, error) {
	var configurations admissionregistrationv1.MutatingWebhookConfigurationList
	if err := c.api.List(ctx, &configurations, client.MatchingLabels{nameLabel: "memlane"}); err != nil {
		return nil, err
	}
	if len(configurations.Items) == 0 {
		return found(passed, "memlane is not installed yet", ""), nil
	}
	namespace := configurations.Items[0].Annotations["meta.helm.sh/release-namespace"]
	return found(warned, "memlane is already installed in "+namespace+", and a cluster takes one release", "use `helm upgrade`"), nil
}

func (c *cluster) checkNodesSuit(ctx context.Context) ([]checkResult, error) {
	var nodes corev1.NodeList
	if err := c.api.List(ctx, &nodes); err != nil {
		return nil, err
	}
	var unsuited nodesByFinding
	suited := 0
	for _, node := range nodes.Items {
		switch info := node.Status.NodeInfo; {
		case info.OperatingSystem != "linux":
			unsuited.add(node.Name, warned, "the system is not Linux; run pods that use memlane on other nodes")
		case !strings.HasPrefix(info.ContainerRuntimeVersion, "containerd:"):
			unsuited.add(node.Name, warned, "the runtime is "+info.ContainerRuntimeVersion+", not containerd; leave such nodes out with the chart's nodeSelector")
		case isOlder(info.KernelVersion, oldestKernel):
			unsuited.add(node.Name, warned, fmt.Sprintf("the kernel is %s; upgrade it to %s or later", info.KernelVersion, oldestKernel))
		default:
			suited++
		}
	}
	summary := found(passed, count(suited, "node")+" can run memlane", "")
	if suited == 0 {
		summary = found(failed, "no node can run memlane", fmt.Sprintf("add one with containerd and Linux %s or later", oldestKernel))
	}
	return append(summary, unsuited.results()...), nil
}

func (c *cluster) checkHugepagesReserved(ctx context.Context) ([]checkResult, error) {
	var nodes corev1.NodeList
	if err := c.api.List(ctx, &nodes); err != nil {
		return nil, err
	}
	var findings nodesByFinding
	for _, node := range nodes.Items {
		if reserved := node.Status.Allocatable[corev1.ResourceHugePagesPrefix+"2Mi"]; reserved.IsZero() {
			findings.add(node.Name, warned, "no 2Mi hugepages, so segments will use ordinary pages; set vm.nr_hugepages, and restart the kubelet")
		} else {
			findings.add(node.Name, passed, size(int(reserved.Value()))+" of 2Mi hugepages")
		}
	}
	return findings.results(), nil
}
