package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// fieldManager marks what this CLI wrote as a person's edit.
const fieldManager = "memlane-cli"

var (
	namespaceKind = corev1.SchemeGroupVersion.WithKind("Namespace")
	podKind       = corev1.SchemeGroupVersion.WithKind("Pod")
	policyKind    = v1alpha1.GroupVersion.WithKind("OffloadPolicy")
)

// knownKinds spares each command a round of discovery.
var knownKinds = map[meta.RESTScope][]schema.GroupVersionKind{
	meta.RESTScopeRoot: {
		namespaceKind,
		corev1.SchemeGroupVersion.WithKind("Node"),
		admissionregistrationv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
		authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"),
		v1alpha1.GroupVersion.WithKind("OffloadNode"),
	},
	meta.RESTScopeNamespace: {
		podKind,
		policyKind,
		v1alpha1.GroupVersion.WithKind("BenchmarkRun"),
		corev1.SchemeGroupVersion.WithKind("Event"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"),
		appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
		appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
		batchv1.SchemeGroupVersion.WithKind("Job"),
	},
}

// cluster is the Kubernetes cluster that a command talks to.
type cluster struct {
	api       client.Client
	config    *rest.Config
	context   string
	namespace string
	// namespaceGiven is whether -n named it.
	namespaceGiven bool
}

func (p *place) connect() (*cluster, error) {
	loader := p.config()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or give --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.Timeout, config.QPS, config.WarningHandler = patience, -1, rest.NoWarnings{}
	raw, errRaw := loader.RawConfig()
	namespace, given, errNamespace := loader.Namespace()
	c := &cluster{config: config, context: cmp.Or(p.overrides.CurrentContext, raw.CurrentContext, "in-cluster"), namespace: namespace, namespaceGiven: given}

	scheme, mapper := runtime.NewScheme(), meta.NewDefaultRESTMapper(nil)
	for scope, kinds := range knownKinds {
		for _, kind := range kinds {
			mapper.Add(kind, scope)
		}
	}
	types := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, admissionregistrationv1.AddToScheme, authorizationv1.AddToScheme, v1alpha1.AddToScheme)
	if err := errors.Join(errRaw, errNamespace, types.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	log.SetLogger(logr.Discard())
	c.api, err = client.New(config, client.Options{Scheme: scheme, Mapper: mapper})
	return c, err
}

// scope is the namespace that -n gave, or else all of them.
func (c *cluster) scope() client.InNamespace {
	if c.namespaceGiven {
		return client.InNamespace(c.namespace)
	}
	return metav1.NamespaceAll
}

func (c *cluster) policies(ctx context.Context, namespace client.InNamespace) ([]v1alpha1.OffloadPolicy, error) {
	var policies v1alpha1.OffloadPolicyList
	err := c.listOurs(ctx, &policies, namespace)
	return policies.Items, err
}

func (c *cluster) offloadNodes(ctx context.Context) ([]v1alpha1.OffloadNode, error) {
	var nodes v1alpha1.OffloadNodeList
	err := c.listOurs(ctx, &nodes)
	return nodes.Items, err
}

func (c *cluster) listOurs(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	err := c.api.List(ctx, list, options...)
	if apierrors.IsNotFound(err) {
		return c.notInstalled()
	}
	return err
}

func (c *cluster) notInstalled() error {
	return fmt.Errorf("memlane is not installed in the cluster %s; run `memlane check --pre`, then `helm install`", c.context)
}

func (c *cluster) may(ctx context.Context, what authorizationv1.ResourceAttributes) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &what}}
	err := c.api.Create(ctx, &review)
	return review.Status.Allowed, err
}

// pod takes a name as kubectl prints it, with or without "pod/".
func (c *cluster) pod(ctx context.Context, name string) (*corev1.Pod, error) {
	if kind, rest, qualified := strings.Cut(name, "/"); qualified {
		if !slices.Contains([]string{"po", "pod", "pods"}, strings.ToLower(kind)) {
			return nil, fmt.Errorf("%q is not a pod; give the name of one, and its namespace with -n", name)
		}
		name = rest
	}
	var pod corev1.Pod
	err := c.api.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, &pod)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no pod %s in the namespace %s; give its namespace with -n, or run `memlane check -n %[2]s` to see whether it was refused", name, c.namespace)
	}
	return &pod, err
}

// explain adds a remedy, after "; ", to the errors that any request can meet.
func (c *cluster) explain(err error) error {
	var transport *url.Error
	switch {
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster %s does not accept these credentials; log in again", c.context)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; ask for that right, or use another --context", err)
	case errors.As(err, &transport):
		return fmt.Errorf("cannot reach the cluster %s: %w; check the network, or use another --context", c.context, transport.Err)
	}
	return err
}
