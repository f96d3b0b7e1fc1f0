package controllers

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/tuner"
)

// policyTable allows only listing and updating a status; any other request panics. The cluster
// tests have a real API server.
type policyTable struct {
	client.Client
	policies []v1alpha1.OffloadPolicy
	stale    bool
	writes   int
}

type statusWriter struct {
	client.SubResourceWriter
	table *policyTable
}

func (t *policyTable) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*v1alpha1.OffloadPolicyList).Items = append([]v1alpha1.OffloadPolicy{}, t.policies...)
	return nil
}

func (t *policyTable) Status() client.SubResourceWriter { return statusWriter{table: t} }

func (w statusWriter) Update(_ context.Context, object client.Object, _ ...client.SubResourceUpdateOption) error {
	if w.table.stale {
		return apierrors.NewConflict(schema.GroupResource{}, object.GetName(), nil)
	}
	w.table.writes++
	for i := range w.table.policies {
		if w.table.policies[i].Name == object.GetName() {
			w.table.policies[i].Status = object.(*v1alpha1.OffloadPolicy).Status
		}
	}
	return nil
}

func governing(name string, mode v1alpha1.AutotuneMode, workloads ...string) v1alpha1.OffloadPolicy {
	policy := selecting(name, "app", name)
	policy.Spec.Autotune.Mode = mode
	for _, workload := range workloads {
		policy.Status.Workloads = append(policy.Status.Workloads, v1alpha1.WorkloadStatus{Workload: v1alpha1.Workload{Kind: "Deployment", Name: workload}, Pods: 1})
	}
	return policy
}

func tuningOver(policies ...v1alpha1.OffloadPolicy) (*Tuning, *policyTable, chan string) {
	table, events := &policyTable{policies: policies}, record.NewFakeRecorder(10)
	return &Tuning{Client: table, Events: events, Observer: &tuner.Observer{}}, table, events.Events
}

func TestADecisionIsToldOnceAndOnlyWhenItIsStored(t *testing.T) {
	policy := governing("a", v1alpha1.AutotuneOff, "detector")
	policy.Status.Workloads[0].Tuning = &v1alpha1.Tuning{Settings: v1alpha1.Settings{v1alpha1.KeyStrategy: "block"}}
	cached := policy.DeepCopy()
	tuning, table, events := tuningOver(policy)
	table.stale = true
	if tuning.tuneAll(t.Context(), 1, time.Now()); len(events) > 0 || !reflect.DeepEqual(&table.policies[0], cached) {
		t.Fatal("a write that failed was told, or changed the cache")
	}
	table.stale = false
	for number := range 2 * advicePasses {
		tuning.tuneAll(t.Context(), number, time.Now())
	}
	const want = "Normal TuningWithdrawn Deployment/detector: went back to polling.strategy=auto: autotune.mode is off now"
	if len(events) != 1 || <-events != want || table.writes != 1 {
		t.Errorf("%d writes, and not the one event %q", table.writes, want)
	}
}

func TestATrialEndsWhenASecondPolicyGovernsItsWorkload(t *testing.T) {
	tuning, table, events := tuningOver(governing("a", v1alpha1.AutotuneApply, "detector"), governing("b", v1alpha1.AutotuneOff, "detector"))
	tuning.tuneAll(t.Context(), 0, time.Now())
	table.policies[0].Status.Workloads[0].Tuning.Trial = &v1alpha1.Trial{}
	if tuning.tuneAll(t.Context(), 1, time.Now()); len(events) != 1 || !strings.Contains(<-events, "more than one policy") {
		t.Errorf("%+v", table.policies[0].Status.Workloads[0].Tuning)
	}
}

func TestWritesThatOnlyAdviseAreRationedAndThenStop(t *testing.T) {
	var policies []v1alpha1.OffloadPolicy
	for i := range 25 {
		policies = append(policies, governing(fmt.Sprint(i), v1alpha1.AutotuneRecommend, fmt.Sprint(i)))
	}
	tuning, table, _ := tuningOver(policies...)
	for _, want := range []int{10, 20, 25, 25} {
		if tuning.tuneAll(t.Context(), 0, time.Now()); table.writes != want {
			t.Fatalf("%d writes, want %d", table.writes, want)
		}
	}
}

func TestOnePolicyTunesABoundedNumberOfWorkloads(t *testing.T) {
	var names []string
	for i := range mostTuned + 2 {
		names = append(names, fmt.Sprint(i))
	}
	tuning, table, _ := tuningOver(governing("all", v1alpha1.AutotuneApply, names...))
	tuning.tuneAll(t.Context(), 0, time.Now())
	tuning.tuneAll(t.Context(), 1, time.Now())
	states := map[v1alpha1.TuningState]int{}
	for _, entry := range table.policies[0].Status.Workloads {
		states[entry.Tuning.State]++
	}
	if states[v1alpha1.TuningNotEnoughData] != mostTuned || states[v1alpha1.TuningOff] != 2 || table.writes != 1 {
		t.Errorf("%v in %d writes", states, table.writes)
	}
}
