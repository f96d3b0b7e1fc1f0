package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TuningState is what the tuner is doing about a workload.
type TuningState string

// The states of a Tuning.
const (
	TuningOff           TuningState = "Off"
	TuningNotEnoughData TuningState = "NotEnoughData"
	TuningRecommending  TuningState = "Recommending"
	TuningTrying        TuningState = "Trying"
	TuningConverged     TuningState = "Converged"
)

// Tuning is all that the tuner knows of one workload. It resumes from here after a restart.
type Tuning struct {
	// Off, NotEnoughData, Recommending, Trying or Converged.
	State TuningState `json:"state"`
	// The state as a sentence.
	// +optional
	Message string `json:"message,omitempty"`
	// What is being improved: latency, throughput or cpu.
	// +optional
	Objective string `json:"objective,omitempty"`
	// The tuned settings. They stand in for fields that are `auto`, while `autotune.mode` is `apply`.
	// +optional
	Settings Settings `json:"settings,omitempty"`
	// The candidate that has a share of live calls.
	// +optional
	Trial *Trial `json:"trial,omitempty"`
	// What a person could write into `spec`.
	// +optional
	Recommendation *Recommendation `json:"recommendation,omitempty"`
	// The latest decisions, oldest first.
	// +listType=atomic
	// +optional
	Decisions []Decision `json:"decisions,omitempty"`
	// The traffic that the settings or the recommendation are for.
	// +optional
	Traffic *Traffic `json:"traffic,omitempty"`
	// How far the search has come.
	// +optional
	Search Search `json:"search,omitzero"`
}

// Trial is a candidate that takes turns with the tuned settings.
type Trial struct {
	// Names the trial in metrics.
	ID string `json:"id"`
	// Replace the tuned settings during the candidate's turns.
	// +optional
	Settings Settings `json:"settings,omitempty"`
	// How those differ from the tuned settings.
	// +listType=atomic
	Changes []Change `json:"changes"`
	// Why it may help.
	Reason string `json:"reason"`
	// The candidate's share of the time.
	SharePercent int32 `json:"sharePercent"`
	// The length of one turn.
	Slice metav1.Duration `json:"slice"`
	// When the trial was proposed.
	StartTime metav1.Time `json:"startTime"`
	// When the sidecars end it by themselves, should the tuner not.
	ExpiryTime metav1.Time `json:"expiryTime"`
}

// Recommendation is settings that should serve the objective better than the defaults.
type Recommendation struct {
	// The fields to set.
	Settings Settings `json:"settings"`
	// How those differ from the policy.
	// +listType=atomic
	Changes []Change `json:"changes"`
	// Why they help.
	Reason string `json:"reason"`
	// By how much.
	Evidence Evidence `json:"evidence"`
}

// Change is one setting's move. `auto` is the calibrated default.
type Change struct {
	// The policy's field, such as polling.strategy.
	Key string `json:"key"`
	// Its value before.
	From string `json:"from"`
	// Its value after.
	To string `json:"to"`
}

// Outcome is how a decision went.
type Outcome string

// The outcomes of a Decision. Only Kept and Withdrawn change the tuned settings.
const (
	OutcomeKept          Outcome = "Kept"
	OutcomeRolledBack    Outcome = "RolledBack"
	OutcomeNoGain        Outcome = "NoGain"
	OutcomeNotEnoughData Outcome = "NotEnoughData"
	OutcomeAbandoned     Outcome = "Abandoned"
	OutcomeWithdrawn     Outcome = "Withdrawn"
)

// Decision is the end of a trial, or the withdrawal of tuned settings.
type Decision struct {
	// When it was made.
	Time metav1.Time `json:"time"`
	// Kept, RolledBack, NoGain, NotEnoughData, Abandoned or Withdrawn.
	Outcome Outcome `json:"outcome"`
	// What was tried or withdrawn.
	// +listType=atomic
	Changes []Change `json:"changes"`
	// The decision as a sentence.
	Message string `json:"message"`
	// What was measured.
	// +optional
	Evidence *Evidence `json:"evidence,omitempty"`
}

// EvidenceSource tells a prediction from a measurement.
type EvidenceSource string

// The sources of Evidence.
const (
	SourceModel EvidenceSource = "Model"
	SourceTrial EvidenceSource = "Trial"
)

// Evidence compares a candidate with the settings before it.
type Evidence struct {
	// Model if predicted from the node's calibration, Trial if measured on live calls.
	Source EvidenceSource `json:"source"`
	// What was compared: latency, throughput or cpu.
	Objective string `json:"objective"`
	// The unit of the two figures: ns/call, bytes/s or cpu-ns/call.
	Unit string `json:"unit"`
	// The figure without the change.
	Baseline int64 `json:"baseline"`
	// The figure with it.
	Candidate int64 `json:"candidate"`
	// How much better the candidate is. A loss is negative.
	GainPercent int32 `json:"gainPercent"`
	// The lower end of a trial's confidence interval for the gain.
	// +optional
	LowPercent *int32 `json:"lowPercent,omitempty"`
	// Its upper end.
	// +optional
	HighPercent *int32 `json:"highPercent,omitempty"`
	// How many paired samples a trial took.
	// +optional
	Pairs int32 `json:"pairs,omitempty"`
	// How many calls the evidence rests on.
	Calls int64 `json:"calls"`
}

// Traffic is the shape of a workload's calls, those that it makes and those that it serves.
type Traffic struct {
	// How often it calls or is called.
	CallsPerSecond int64 `json:"callsPerSecond"`
	// The mean payload of a call.
	MeanBytes int64 `json:"meanBytes"`
	// The mean time of a call.
	MeanLatencyNanoseconds int64 `json:"meanLatencyNanoseconds"`
	// How many calls are under way on average, rounded up.
	Concurrency int32 `json:"concurrency"`
}

// Search is the tuner's bookkeeping.
type Search struct {
	// Identifies the policy's tunable fields, mode and objective, whose change starts the search again.
	// +optional
	Premise string `json:"premise,omitempty"`
	// Identifies each of the settings that this search has tried.
	// +listType=atomic
	// +optional
	Tried []string `json:"tried,omitempty"`
	// Identifies those whose first trial was too close to call. They are tried again after the others.
	// +listType=atomic
	// +optional
	Postponed []string `json:"postponed,omitempty"`
	// How many searches in a row have ended. Each doubles the rest before the next.
	// +optional
	Rests int32 `json:"rests,omitempty"`
	// No trial starts before this, unless the traffic or the policy changes.
	// +optional
	ResumeTime *metav1.Time `json:"resumeTime,omitempty"`
}

// InForce is the part of the state that changes live calls, or nil if there is none.
func (t *Tuning) InForce() *Tuning {
	if t == nil || len(t.Settings) == 0 && t.Trial == nil {
		return nil
	}
	return &Tuning{Settings: t.Settings, Trial: t.Trial}
}
