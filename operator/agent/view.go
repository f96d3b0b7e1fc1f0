package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"memlane.io/memlane/operator/api/admin"
	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/api/v1alpha1"
)

const viewVersion = 1

// unknownAccount stands for the service account of a pod that only the runtime has described. No
// real one has this name, so only an `allow` of the whole namespace admits the pod.
const unknownAccount = "_unknown"

// pod is what decides a pod's identity and policy.
type pod struct {
	metav1.ObjectMeta `json:"metadata"`
	ServiceAccount    string `json:"serviceAccount"`
	// Whether its containers have ended for good. A Job's pods can stay like that for days.
	Finished bool `json:"finished,omitempty"`
	// Whether the API server has the pod now.
	listed bool
}

func newPod(meta metav1.ObjectMeta, serviceAccount string) pod {
	annotations := maps.Clone(meta.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, v1alpha1.Prefix) })
	return pod{ServiceAccount: serviceAccount, ObjectMeta: metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, CreationTimestamp: meta.CreationTimestamp,
		Labels: meta.Labels, Annotations: annotations, OwnerReferences: meta.OwnerReferences,
	}}
}

func (p *pod) identity() *admin.PodIdentity {
	return &admin.PodIdentity{
		Namespace: p.Namespace, Pod: p.Name, PodUID: string(p.UID), ServiceAccount: p.ServiceAccount,
		Workload: v1alpha1.WorkloadOf(p).ID(), Serves: v1alpha1.ServicesOf(p),
	}
}

// knowledge is the stored part of a view.
type knowledge struct {
	// A pod stays for as long as the API server or the runtime has it.
	Pods     map[types.UID]pod        `json:"pods"`
	Policies []v1alpha1.OffloadPolicy `json:"policies"`
}

// view is the node's pods and the cluster's policies, as last heard. It is kept in a file, so that
// the agent and the sidecar can both restart while the API server is down.
type view struct {
	file string

	mu sync.Mutex
	knowledge
	// False until the API server or the file has spoken.
	complete bool
	// Closed and replaced at each change.
	changed chan struct{}
}

func loadView(file string) *view {
	v := &view{file: file, changed: make(chan struct{})}
	err := statefile.Load(file, viewVersion, &v.knowledge)
	if v.complete = err == nil && v.Pods != nil; !v.complete {
		v.knowledge = knowledge{Pods: map[types.UID]pod{}}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("no process is admitted until the API server has answered", "error", err)
	}
	return v
}

func (v *view) edit(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
	close(v.changed)
	v.changed = make(chan struct{})
	if !v.complete {
		return
	}
	if err := statefile.Save(v.file, viewVersion, v.knowledge); err != nil {
		slog.Warn("cannot store the node's policies, so a restart will need the API server; make --state-dir writable", "error", err)
	}
}

// replace takes the API server's word.
func (v *view) replace(pods []pod, policies []v1alpha1.OffloadPolicy) {
	v.edit(func() {
		for uid, p := range v.Pods {
			p.listed = false
			v.Pods[uid] = p
		}
		for _, p := range pods {
			p.listed = true
			v.Pods[p.UID] = p
		}
		v.Policies, v.complete = policies, true
	})
}

// forget drops the pods that the API server no longer has, unless they may still run.
func (v *view) forget(mayRun func(types.UID) bool) {
	v.edit(func() {
		maps.DeleteFunc(v.Pods, func(uid types.UID, p pod) bool { return !p.listed && !mayRun(uid) })
	})
}

// awaitPod waits for the API server's description of a pod, and takes the runtime's when ctx ends.
func (v *view) awaitPod(ctx context.Context, fromRuntime metav1.ObjectMeta) pod {
	for {
		v.mu.Lock()
		p, found := v.Pods[fromRuntime.UID]
		changed := v.changed
		v.mu.Unlock()
		if found {
			return p
		}
		select {
		case <-changed:
		case <-ctx.Done():
			slog.Warn("the API server has not described a pod, so its service account is unknown",
				"namespace", fromRuntime.Namespace, "pod", fromRuntime.Name)
			v.edit(func() {
				if _, found := v.Pods[fromRuntime.UID]; !found {
					fromRuntime.CreationTimestamp = metav1.Now()
					v.Pods[fromRuntime.UID] = newPod(fromRuntime, unknownAccount)
				}
			})
		}
	}
}

// podPolicies lists the policy of each pod that has not finished, and returns a channel that closes
// when that may have changed.
func (v *view) podPolicies() (policies []admin.PodPolicy, complete bool, changed <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A StatefulSet uses a name again, and the sidecar knows pods by name: the newest one counts.
	pods := slices.SortedFunc(maps.Values(v.Pods), func(a, b pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name),
			b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
	pods = slices.CompactFunc(pods, func(a, b pod) bool { return a.Namespace == b.Namespace && a.Name == b.Name })
	for _, p := range pods {
		if p.Finished {
			continue
		}
		if policy := v1alpha1.SelectPolicy(&p, v.Policies).Policy; policy != nil {
			// The selector has done its work, and a long one would be repeated for every pod.
			spec := policy.Spec
			spec.Selector = nil
			policies = append(policies, admin.PodPolicy{Namespace: p.Namespace, Pod: p.Name, Policy: spec})
		}
	}
	return policies, v.complete, v.changed
}
