package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/inject"
)

// clusterRun is one `bench run --cluster`: a server's pod and a client's, on one node.
type clusterRun struct {
	*cluster
	podOptions
	name     string
	progress io.Writer
	// token lets only the client command the server.
	token string
	// created may exist, and must be removed.
	created []client.Object
}

// podOptions are the flags that shape the pods.
type podOptions struct {
	image, node            string
	pullSecrets, tolerated []string
	givenLimits            map[string]string
	givenEnv               []string
	limits                 corev1.ResourceList
	env                    []corev1.EnvVar
	startTimeout           time.Duration
}

var podFlags = []string{"image", "image-pull-secret", "node", "tolerate", "limits", "env", "start-timeout"}

func (o *podOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.image, "image", "", "the pods' image (default the memlane-bench that make images last built)")
	flags.StringSliceVar(&o.pullSecrets, "image-pull-secret", nil, "the `Secret` to pull it with")
	flags.StringVar(&o.node, "node", "", "the node for both pods (default the scheduler's choice)")
	flags.StringSliceVar(&o.tolerated, "tolerate", nil, "the `key` of a taint that the pods tolerate")
	flags.StringToStringVar(&o.givenLimits, "limits", nil, "each pod's `limits`, such as cpu=8,memory=16Gi; a device goes to the server alone")
	flags.StringArrayVar(&o.givenEnv, "env", nil, "a `NAME=VALUE` for both pods, such as HF_ENDPOINT for a mirror of the models")
	flags.DurationVar(&o.startTimeout, "start-timeout", 5*time.Minute, "how long a pod may take to be scheduled and to start")
}

func (o *podOptions) resolve() (err error) {
	o.limits = corev1.ResourceList{}
	for name, text := range o.givenLimits {
		if o.limits[corev1.ResourceName(name)], err = resource.ParseQuantity(text); err != nil {
			return fmt.Errorf("--limits has %q for %s; give a quantity, such as 8 or 16Gi", text, name)
		}
	}
	for _, given := range o.givenEnv {
		name, value, isPair := strings.Cut(given, "=")
		if !isPair || name == "" {
			return fmt.Errorf("--env is %q; give NAME=VALUE", given)
		}
		o.env = append(o.env, corev1.EnvVar{Name: name, Value: unexpanded(value)})
	}
	if o.startTimeout <= 0 {
		return errors.New("--start-timeout must be more than 0, such as 5m")
	}
	if o.image == "" {
		o.image, err = lastBenchImage()
	}
	return err
}

func lastBenchImage() (string, error) {
	self, _ := os.Executable() // Without it, the file is not found.
	text, err := os.ReadFile(filepath.Join(filepath.Dir(self), "../dist/images/memlane-bench.yaml"))
	var values struct {
		Image struct{ Repository, Tag string }
	}
	if err != nil || yaml.Unmarshal(text, &values) != nil || values.Image.Tag == "" {
		return "", errors.New("the pods need the image memlane-bench; push it with `make images IMAGES=memlane-bench REGISTRY=HOST/PATH`, or name one with --image")
	}
	return values.Image.Repository + ":" + values.Image.Tag, nil
}

func (r *clusterRun) say(format string, args ...any) {
	fmt.Fprintln(r.progress, printable(fmt.Sprintf(format, args...)))
}

// check finds what would stop the run, or lose its result, before anything is created.
func (r *clusterRun) check(ctx context.Context) error {
	var denied []string
	for _, needed := range []struct{ group, resource, subresource, verbs string }{
		{"", "pods", "", "create get delete"}, {"", "pods", "log", "get"},
		{v1alpha1.GroupVersion.Group, "offloadpolicies", "", "create delete"}, {v1alpha1.GroupVersion.Group, "benchmarkruns", "", "create"},
	} {
		for verb := range strings.FieldsSeq(needed.verbs) {
			what := authorizationv1.ResourceAttributes{Namespace: r.namespace, Group: needed.group, Resource: needed.resource, Subresource: needed.subresource, Verb: verb}
			if allowed, err := r.may(ctx, what); err != nil {
				return err
			} else if !allowed {
				denied = append(denied, verb+" "+strings.TrimSuffix(needed.resource+"/"+needed.subresource, "/"))
			}
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("in the namespace %s this user may not %s; ask for the role edit there, or give another with -n", r.namespace, list(denied))
	}

	pod := r.serverPod()
	if err := r.api.Create(ctx, pod, client.DryRunAll); apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster %s has no namespace %s; create it, or give another with -n", r.context, r.namespace)
	} else if err != nil {
		return fmt.Errorf("the cluster would refuse the pods: %s; a quota may want --limits, and `memlane check --cluster` finds other causes", err.Error())
	} else if !slices.ContainsFunc(pod.Spec.Containers, inject.HasSlot) {
		return r.notInstalled()
	}
	record := &v1alpha1.BenchmarkRun{ObjectMeta: r.metadata(r.name), Spec: v1alpha1.BenchmarkRunSpec{Workloads: []string{}, Results: []byte{0}}}
	if err := r.api.Create(ctx, record, client.DryRunAll); apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster %s has no BenchmarkRun resource; `helm upgrade` memlane to this CLI's release", r.context)
	} else if err != nil {
		return err
	}
	// Someone who may not read nodes learns it from the scheduler.
	if r.node != "" && apierrors.IsNotFound(r.api.Get(ctx, client.ObjectKey{Name: r.node}, &v1alpha1.OffloadNode{})) {
		return fmt.Errorf("memlane runs on no node %s; `kubectl get offloadnodes` lists those for --node", r.node)
	}
	return nil
}

// measure runs the client with args. It can return results with an error, if only some cells failed.
func (r *clusterRun) measure(ctx context.Context, args []string) (results []byte, _ error) {
	r.token = rand.Text()
	r.say("Starting %s in %s/%s, with %s", r.name, r.context, r.namespace, r.image)
	server := r.serverPod()
	if err := r.create(ctx, r.policy()); err != nil {
		return nil, err
	} else if err := r.start(ctx, server); err != nil {
		return nil, err
	} else if err := failureOf(server, true); err != nil {
		return nil, err
	}
	r.node = server.Spec.NodeName
	r.say("The server runs on %s", r.node)

	address := net.JoinHostPort(server.Status.PodIP, strconv.Itoa(benchControlPort))
	caller := r.clientPod(append([]string{"run", "--server=" + address, "--service=" + r.name, "--output=json"}, args...))
	if err := r.start(ctx, caller); err != nil {
		return nil, err
	}
	following, stop := r.stopWhenDone(ctx, caller)
	defer stop()
	err := r.follow(following, caller, func(line string) {
		if isResults([]byte(line)) {
			results = []byte(line + "\n")
		} else {
			r.say("%s", line)
		}
	})
	if err == nil {
		err = failureOf(caller, false)
	}
	if err != nil && ctx.Err() == nil {
		// A client often fails only because its server has.
		if err := r.refresh(ctx, server); errors.Is(err, errPodGone) {
			return results, err
		} else if err := failureOf(server, true); err != nil {
			return results, err
		}
	}
	return results, err
}

// stopWhenDone has a pod end when ctx does. Its context lasts until the pod has had time to report
// the workloads that it finished.
func (r *clusterRun) stopWhenDone(ctx context.Context, pod *corev1.Pod) (context.Context, func()) {
	const grace = 30 * time.Second
	pod = pod.DeepCopy()
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		defer cancel()
		r.say("Stopping; any finished workload is kept")
		if r.api.Delete(lasting, pod, client.GracePeriodSeconds(grace.Seconds())) == nil {
			_ = pause(lasting, grace)
		}
	})
	return lasting, func() { forget(); cancel() }
}

// create is not interrupted, since an object could otherwise appear after it has been removed.
func (r *clusterRun) create(ctx context.Context, object client.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.created = append(r.created, object)
	return r.api.Create(context.WithoutCancel(ctx), object)
}

// cleanUp removes the pods, and then their policy. Only its wait for the pods to go ends with ctx.
func (r *clusterRun) cleanUp(ctx context.Context) error {
	if len(r.created) == 0 {
		return nil
	}
	r.say("Removing the pods")
	var failed error
	for _, object := range slices.Backward(r.created) {
		failed = cmp.Or(failed, client.IgnoreNotFound(r.api.Delete(context.WithoutCancel(ctx), object)))
	}
	if failed != nil {
		return fmt.Errorf("cannot remove the pods (%s); run `kubectl delete pods,offloadpolicies -n %s -l %s=%s`", failed.Error(), r.namespace, benchRunLabel, r.name)
	}
	// Their memory would otherwise count against a run that starts at once.
	for _, object := range r.created {
		if pod, isPod := object.(*corev1.Pod); isPod && wait.PollUntilContextTimeout(ctx, podPolling, time.Minute, true, func(ctx context.Context) (bool, error) {
			return errors.Is(r.refresh(ctx, pod), errPodGone), nil
		}) != nil {
			r.say("The pod %s is deleted, and still ending", pod.Name)
		}
	}
	return nil
}
