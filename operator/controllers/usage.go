package controllers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// mostWorkloads keeps the status of a namespace-wide policy within etcd's limit on an object.
const mostWorkloads = 2000

// tuningGrace is how long after the tuner's last decision its settings wait for a workload with no pod.
const tuningGrace = 7 * 24 * time.Hour

// Why a policy is not in use.
const (
	reasonOverridden = "Overridden"
	reasonNoPods     = "NoPods"
)

// survey is what a namespace's pods make of its policies.
type survey struct {
	usage map[string]*usage
	// bare are the workloads with a pod that no policy is for.
	bare map[v1alpha1.Workload]bool
	// stranded explains each pod that names a missing policy.
	stranded map[*metav1.PartialObjectMetadata]string
}

// usage is what one policy means to the pods that it is for.
type usage struct {
	workloads map[v1alpha1.Workload]*v1alpha1.WorkloadStatus
	conflicts map[string]bool
}

func takeSurvey(pods []metav1.PartialObjectMetadata, policies []v1alpha1.OffloadPolicy) survey {
	s := survey{usage: map[string]*usage{}, bare: map[v1alpha1.Workload]bool{}, stranded: map[*metav1.PartialObjectMetadata]string{}}
	for i := range policies {
		s.usage[policies[i].Name] = &usage{workloads: map[v1alpha1.Workload]*v1alpha1.WorkloadStatus{}, conflicts: map[string]bool{}}
	}
	// The order decides whose reason a workload shows, and the cache has none.
	slices.SortFunc(pods, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	for i := range pods {
		pod := &pods[i]
		workload, selection := v1alpha1.WorkloadOf(pod), v1alpha1.SelectPolicy(pod, policies)
		winner := v1alpha1.NamedPolicy(pod)
		switch selection.Reason {
		case v1alpha1.ReasonNoPolicy:
			s.bare[workload] = true
		case v1alpha1.ReasonNamedMissing:
			s.stranded[pod] = selection.Explanation
		default:
			winner = selection.Policy.Name
			entry := s.usage[winner].of(workload)
			entry.Pods++
			entry.Reason = selection.Reason
		}
		for _, lost := range selection.Overridden {
			loser := s.usage[lost.Policy.Name]
			if entry := loser.of(workload); !slices.Contains(entry.OverriddenBy, winner) {
				entry.OverriddenBy = append(entry.OverriddenBy, winner)
			}
			if lost.Conflict {
				loser.conflicts[fmt.Sprintf("%s (%s)", workload, lost.Explanation)] = true
			}
		}
	}
	return s
}

func (u *usage) of(workload v1alpha1.Workload) *v1alpha1.WorkloadStatus {
	if u.workloads[workload] == nil {
		u.workloads[workload] = &v1alpha1.WorkloadStatus{Workload: workload}
	}
	return u.workloads[workload]
}

// keepTuning carries over the tuner's part of the status. Tuned settings outlast their workload's
// pods, so that a rollout or a job's next run starts from them.
func (u *usage) keepTuning(stored []v1alpha1.WorkloadStatus, now time.Time) {
	for _, entry := range stored {
		tuning := entry.Tuning
		if tuning == nil {
			continue
		}
		recent := slices.ContainsFunc(tuning.Decisions, func(d v1alpha1.Decision) bool { return now.Sub(d.Time.Time) < tuningGrace })
		if u.workloads[entry.Workload] != nil || len(tuning.Settings) > 0 && recent {
			u.of(entry.Workload).Tuning = tuning
		}
	}
}

// report writes the usage into the policy's status, and leaves the fields and conditions of others.
func (u *usage) report(policy *v1alpha1.OffloadPolicy) {
	status := &policy.Status
	matched := len(u.workloads) > 0
	u.keepTuning(status.Workloads, time.Now())
	status.ObservedGeneration, status.Pods, status.Workloads = policy.Generation, 0, nil
	var governed []string
	for _, workload := range slices.SortedFunc(maps.Keys(u.workloads), func(a, b v1alpha1.Workload) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	}) {
		entry := u.workloads[workload]
		if len(status.Workloads) < mostWorkloads {
			status.Workloads = append(status.Workloads, *entry)
		}
		if status.Pods += entry.Pods; entry.Pods > 0 {
			governed = append(governed, workload.String())
		}
	}

	set := func(kind string, holds metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: kind, Status: holds, Reason: reason, Message: fmt.Sprintf("%.4096s", message), ObservedGeneration: policy.Generation,
		})
	}
	if _, err := metav1.LabelSelectorAsSelector(policy.Spec.Selector); err != nil {
		set(v1alpha1.PolicyAccepted, metav1.ConditionFalse, "InvalidSelector", "the selector matches nothing until it is corrected: "+err.Error())
	} else {
		set(v1alpha1.PolicyAccepted, metav1.ConditionTrue, "Valid", "")
	}
	switch {
	case len(governed) > 0:
		set(v1alpha1.PolicyInUse, metav1.ConditionTrue, "GovernsPods", summarize(governed))
	case matched:
		set(v1alpha1.PolicyInUse, metav1.ConditionFalse, reasonOverridden, "other policies govern all of its pods")
	default:
		set(v1alpha1.PolicyInUse, metav1.ConditionFalse, reasonNoPods, "no pod that uses memlane matches or names it")
	}
	if len(u.conflicts) > 0 {
		set(v1alpha1.PolicyConflicted, metav1.ConditionTrue, "Conflict",
			"it does not govern "+summarize(slices.Sorted(maps.Keys(u.conflicts)))+"; make one selector more specific, or merge the policies")
	} else {
		set(v1alpha1.PolicyConflicted, metav1.ConditionFalse, "NoConflict", "")
	}
}

func summarize(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}
