package controllers

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/tuner"
)

const (
	tuneEvery = time.Second
	// A policy that only takes advice is looked at in one pass out of this many.
	advicePasses = 10
	// Every node watches every policy, so writes to status are rationed: the trials that run at once in
	// the cluster, and the writes in one pass that only advise.
	mostClusterTrials, mostAdviceWrites = 32, 10
	// mostTuned keeps the status of a namespace-wide policy within etcd's limit on an object.
	mostTuned = 128
)

// Tuning runs the tuner on the leader. Its state is each policy's status, and it never writes a spec.
type Tuning struct {
	Client   client.Client
	Events   record.EventRecorder
	Observer *tuner.Observer
}

// pass is one look at every policy.
type pass struct {
	now time.Time
	// policies counts those that govern a pod of each workload.
	policies map[placed]int
	trials   int
}

type placed struct {
	namespace string
	workload  v1alpha1.Workload
}

// news is a decision or a recommendation, to be told once it is stored.
type news struct{ reason, message string }

// Start tunes until ctx ends.
func (t *Tuning) Start(ctx context.Context) error {
	ticker := time.NewTicker(tuneEvery)
	defer ticker.Stop()
	for number := 0; ; number++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			t.tuneAll(ctx, number, time.Now())
		}
	}
}

func (t *Tuning) tuneAll(ctx context.Context, number int, now time.Time) {
	var list v1alpha1.OffloadPolicyList
	if err := t.Client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "cannot list the policies to tune")
		return
	}
	p := newPass(list.Items, now)
	adviceWrites := 0
	for i := range list.Items {
		policy := &list.Items[i]
		urgent := policy.Spec.Autotune.Mode == v1alpha1.AutotuneApply ||
			slices.ContainsFunc(policy.Status.Workloads, func(entry v1alpha1.WorkloadStatus) bool { return entry.Tuning.InForce() != nil })
		if !urgent && (adviceWrites >= mostAdviceWrites || turnOf(policy) != number%advicePasses) {
			continue
		}
		wrote, err := t.tune(ctx, p, policy)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "cannot store the tuner's state", "policy", client.ObjectKeyFromObject(policy))
		}
		if wrote && !urgent {
			adviceWrites++
		}
	}
}

// turnOf spreads the policies over the passes, whatever order they are listed in.
func turnOf(policy *v1alpha1.OffloadPolicy) (turn int) {
	for _, c := range policy.UID {
		turn += int(c)
	}
	return turn % advicePasses
}

func newPass(policies []v1alpha1.OffloadPolicy, now time.Time) *pass {
	p := &pass{now: now, policies: map[placed]int{}}
	for i := range policies {
		for _, entry := range policies[i].Status.Workloads {
			if entry.Pods > 0 {
				p.policies[placed{policies[i].Namespace, entry.Workload}]++
			}
			if isTrying(entry.Tuning) {
				p.trials++
			}
		}
	}
	return p
}

func isTrying(tuning *v1alpha1.Tuning) bool { return tuning != nil && tuning.Trial != nil }

// tune takes a step for each of a policy's workloads. stored belongs to the cache. If it is out of
// date the write fails, and the next pass decides again, so nothing is told twice.
func (t *Tuning) tune(ctx context.Context, p *pass, stored *v1alpha1.OffloadPolicy) (wrote bool, err error) {
	workloads := slices.Clone(stored.Status.Workloads)
	room := mostTuned
	for _, entry := range workloads {
		if entry.Tuning != nil && entry.Tuning.Search.Premise != "" {
			room--
		}
	}
	var told []news
	for i := range workloads {
		entry := &workloads[i]
		if entry.Tuning == nil || entry.Tuning.Search.Premise == "" {
			if entry.Pods == 0 {
				continue
			}
			if room--; room < 0 {
				entry.Tuning = &v1alpha1.Tuning{State: v1alpha1.TuningOff, Message: fmt.Sprintf("a policy tunes %d workloads; give this one another", mostTuned)}
				continue
			}
		}
		told = append(told, t.step(ctx, p, stored, entry)...)
	}
	if equality.Semantic.DeepEqual(workloads, stored.Status.Workloads) {
		return false, nil
	}
	policy := *stored
	policy.Status.Workloads = workloads
	// The answer is decoded into the object, which must share nothing with the cache.
	updated := policy.DeepCopy()
	if err := t.Client.Status().Update(ctx, updated); err != nil {
		return true, ignoreStale(err)
	}
	for _, n := range told {
		t.Events.Event(updated, corev1.EventTypeNormal, n.reason, n.message)
	}
	return true, nil
}

func (t *Tuning) step(ctx context.Context, p *pass, policy *v1alpha1.OffloadPolicy, entry *v1alpha1.WorkloadStatus) []news {
	name, last := tuner.Name{Namespace: policy.Namespace, Workload: entry.ID()}, entry.Tuning
	in := tuner.Input{Now: p.now, Spec: &policy.Spec, Samples: t.Observer.Samples(name, last)}
	var node v1alpha1.OffloadNode
	// Without its node's calibration, a workload's traffic cannot be read.
	if profile, at := t.Observer.Profile(name, p.now); entry.Pods > 0 && at != "" && t.Client.Get(ctx, client.ObjectKey{Name: at}, &node) == nil {
		in.Profile, in.Machine = profile, tuner.MachineOf(node.Status.Calibration, node.Status.Engine)
	}
	switch {
	case entry.Pods == 0:
		in.Hold = "the policy governs none of its pods"
	case p.policies[placed{policy.Namespace, entry.Workload}] > 1:
		in.Hold = "more than one policy governs its pods"
	case !isTrying(last) && p.trials >= mostClusterTrials:
		in.Hold = fmt.Sprintf("the cluster runs %d trials at a time", mostClusterTrials)
	}
	next, decisions := tuner.Step(last, in)
	if entry.Tuning = next; isTrying(next) && !isTrying(last) {
		p.trials++
	}

	var told []news
	for _, decision := range decisions {
		told = append(told, news{"Tuning" + string(decision.Outcome), fmt.Sprintf("%s: %s", entry.Workload, tuner.DescribeDecision(decision))})
	}
	if advice := next.Recommendation; next.State == v1alpha1.TuningRecommending && (last == nil || last.Message != next.Message) {
		told = append(told, news{"TuningRecommended", fmt.Sprintf("%s: %s: %s", entry.Workload, next.Message, tuner.DescribeEvidence(&advice.Evidence))})
	}
	return told
}
