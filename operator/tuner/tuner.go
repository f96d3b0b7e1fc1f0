// Package tuner chooses each workload's settings from its own telemetry.
//
// Step is the whole of its judgement, and a pure function: it reads no clock and keeps nothing but
// the Tuning that it returns. A host stores that, in a policy's status or in a file, and hands the
// settings and the trial in it to the sidecars. An Observer turns their metrics into Step's input.
package tuner

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// mostDecisions bounds a workload's part of a policy's status. Events hold the older ones.
const mostDecisions = 10

// Input is everything that Step goes by, apart from what it decided before.
type Input struct {
	Now  time.Time
	Spec *v1alpha1.OffloadPolicySpec
	// Machine is a node that the workload runs on.
	Machine Machine
	Profile Profile
	// Samples are those of the running trial, oldest first.
	Samples []Sample
	// Hold, unless empty, is why no trial may run.
	Hold string
}

// step is one call of Step.
type step struct {
	Input
	*v1alpha1.Tuning
	pinned  v1alpha1.Settings
	decided []v1alpha1.Decision
}

// Step returns a workload's next state, and the decisions that are new in it. The state changes only
// when there is something to tell, so a host can store it whenever it differs. last may be nil.
func Step(last *v1alpha1.Tuning, in Input) (*v1alpha1.Tuning, []v1alpha1.Decision) {
	s := &step{Input: in, Tuning: cmp.Or(last.DeepCopy(), &v1alpha1.Tuning{}), pinned: in.Spec.Pinned()}
	// A status keeps whole seconds.
	s.Now = s.Now.Truncate(time.Second)
	mode := cmp.Or(in.Spec.Autotune.Mode, v1alpha1.AutotuneRecommend)
	s.followPolicy(mode, cmp.Or(in.Spec.Autotune.Objective, v1alpha1.ObjectiveLatency))
	switch mode {
	case v1alpha1.AutotuneApply:
		s.search()
	case v1alpha1.AutotuneRecommend:
		s.recommend()
	default:
		s.Recommendation, s.Traffic = nil, nil
		s.enter(v1alpha1.TuningOff, "autotune.mode is off")
	}
	return s.Tuning, s.decided
}

// followPolicy gives way to whatever a person has changed, and then starts afresh.
func (s *step) followPolicy(mode v1alpha1.AutotuneMode, objective string) {
	premise := digest(mode, objective, s.pinned)
	if premise == s.Search.Premise {
		return
	}
	s.abandonTrial("the policy has changed")
	if mode == v1alpha1.AutotuneApply {
		s.withdraw(s.withoutPinned(s.Settings), "the policy sets this itself now")
	} else {
		s.withdraw(nil, fmt.Sprintf("autotune.mode is %s now", mode))
	}
	// What was measured stays good advice, until it is followed or the question changes.
	if advice := s.Recommendation; advice != nil {
		if advice.Evidence.Source != v1alpha1.SourceTrial || advice.Evidence.Objective != objective ||
			!maps.Equal(advice.Settings, s.withoutPinned(advice.Settings)) {
			s.Recommendation = nil
		}
	}
	s.State, s.Objective, s.Search = "", objective, v1alpha1.Search{Premise: premise}
}

func (s *step) withoutPinned(settings v1alpha1.Settings) v1alpha1.Settings {
	return overlay(settings, automatic(s.pinned))
}

func (s *step) withdraw(remaining v1alpha1.Settings, why string) {
	if changes := changesBetween(s.Settings, remaining); len(changes) > 0 {
		s.decide(v1alpha1.OutcomeWithdrawn, changes, why, nil)
		s.Settings = remaining
	}
}

func (s *step) abandonTrial(why string) {
	if s.Trial != nil {
		s.decide(v1alpha1.OutcomeAbandoned, s.Trial.Changes, why, nil)
		s.Trial = nil
	}
}

func (s *step) decide(outcome v1alpha1.Outcome, changes []v1alpha1.Change, why string, evidence *v1alpha1.Evidence) {
	decision := v1alpha1.Decision{Time: metav1.NewTime(s.Now), Outcome: outcome, Changes: changes, Message: why, Evidence: evidence}
	s.decided = append(s.decided, decision)
	s.Decisions = append(s.Decisions, decision)
	for len(s.Decisions) > mostDecisions {
		// Those that explain the settings in force go last.
		oldest := slices.IndexFunc(s.Decisions[:mostDecisions/2], func(d v1alpha1.Decision) bool { return d.Outcome != v1alpha1.OutcomeKept })
		s.Decisions = slices.Delete(s.Decisions, max(oldest, 0), max(oldest, 0)+1)
	}
}

func (s *step) enter(state v1alpha1.TuningState, message string) { s.State, s.Message = state, message }

func (s *step) lackData() {
	s.enter(v1alpha1.TuningNotEnoughData, fmt.Sprintf("not enough data: it takes %d calls within about a minute", fewestCalls))
}

func (s *step) model() model {
	return model{machine: s.Machine, profile: s.Profile, objective: s.Objective, pinned: s.pinned, current: s.Settings}
}

// digest names values briefly. fmt prints a map in the order of its keys.
func digest(values ...any) string {
	hash := fnv.New32a()
	fmt.Fprintln(hash, values...)
	return fmt.Sprintf("%08x", hash.Sum32())
}
