package api

import "time"

// PolicySpec is the spec of an OffloadPolicy. Its schema is taken from the CRD.
type PolicySpec map[string]any

// PolicySummary is a policy in a list.
type PolicySummary struct {
	Ref
	// How many workloads and pods it governs.
	Workloads int `json:"workloads"`
	Pods      int `json:"pods"`
	// Each key that is not at its default, as key=value.
	Settings []string `json:"settings"`
	Autotune string   `json:"autotune" jsonschema:"enum=off,enum=recommend,enum=apply"`
	// Why it does not govern what it was meant to.
	Problem string `json:"problem,omitempty"`
}

// PolicyList is a page of policies.
type PolicyList struct {
	Items []PolicySummary `json:"items"`
	Total int             `json:"total"`
}

// Policy is a policy, ready to edit.
type Policy struct {
	Ref
	// A key that is absent has its default.
	Spec PolicySpec `json:"spec"`
	// Changes whenever the spec does, and only then.
	Version string `json:"version"`
	// Whether the viewer may save it.
	CanEdit bool `json:"canEdit"`
	// The tool, such as Helm or Argo CD, that may undo an edit made here.
	ManagedBy string `json:"managedBy,omitempty"`
	// The workloads that it governs, up to 100.
	Workloads  []Ref       `json:"workloads"`
	Conditions []Condition `json:"conditions"`
	// The specs that saves from the dashboard replaced, newest first.
	Revisions []Revision `json:"revisions"`
}

// Revision is a spec that was replaced.
type Revision struct {
	ReplacedAt time.Time  `json:"replacedAt"`
	ReplacedBy string     `json:"replacedBy"`
	Spec       PolicySpec `json:"spec"`
}

// PolicyUpdate is a new spec.
type PolicyUpdate struct {
	// The version that was edited. If the policy has another by now, the answer is Conflict.
	Version string     `json:"version"`
	Spec    PolicySpec `json:"spec"`
}

// Tuning is what the tuner makes of a workload.
type Tuning struct {
	Mode      string `json:"mode" jsonschema:"enum=off,enum=recommend,enum=apply"`
	Objective string `json:"objective" jsonschema:"enum=latency,enum=throughput,enum=cpu"`
	// One word, as in the policy's status.
	State string `json:"state"`
	// The same in a sentence.
	Message        string          `json:"message"`
	Recommendation *Recommendation `json:"recommendation,omitempty"`
	// Newest first.
	Decisions []Decision `json:"decisions"`
}

// Recommendation is a change that the tuner advises.
type Recommendation struct {
	// Changes whenever the advised settings do.
	ID        string          `json:"id"`
	Workload  Ref             `json:"workload"`
	Policy    Ref             `json:"policy"`
	Objective string          `json:"objective" jsonschema:"enum=latency,enum=throughput,enum=cpu"`
	Changes   []SettingChange `json:"changes"`
	// Why, in a sentence.
	Reason   string   `json:"reason"`
	Evidence Evidence `json:"evidence"`
	// How many workloads the policy governs. Applying changes them all.
	PolicyWorkloads int `json:"policyWorkloads"`
	// Whether the viewer may apply it.
	CanApply bool `json:"canApply"`
}

// SettingChange is a new value for one key.
type SettingChange struct {
	// Its path in a policy's spec.
	Key  string `json:"key"`
	From string `json:"from"`
	To   string `json:"to"`
}

// Evidence is what a recommendation or a decision rests on.
type Evidence struct {
	// A model's gain is predicted, and a trial's was measured on live calls.
	Source string `json:"source" jsonschema:"enum=model,enum=trial"`
	// The improvement of the objective: 0.2 is 20%, and a loss is negative.
	Gain *float64 `json:"gain,omitempty"`
	// The confidence interval of a trial's gain.
	GainLow  *float64 `json:"gainLow,omitempty"`
	GainHigh *float64 `json:"gainHigh,omitempty"`
	// How many calls were observed.
	Calls int64 `json:"calls"`
	// Further figures, ready to show.
	Facts []Fact `json:"facts"`
}

// Fact is a labelled figure.
type Fact struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// Decision is something that the tuner did.
type Decision struct {
	Time time.Time `json:"time"`
	// One word, as in the policy's status.
	Outcome  string          `json:"outcome"`
	Changes  []SettingChange `json:"changes"`
	Reason   string          `json:"reason"`
	Evidence Evidence        `json:"evidence"`
}

// RecommendationList is a page of recommendations.
type RecommendationList struct {
	Items []Recommendation `json:"items"`
	Total int              `json:"total"`
}

// Application names a recommendation to apply.
type Application struct {
	// The name of the recommendation's workload.
	Workload string `json:"workload"`
	// If the tuner advises something else by now, the answer is Conflict.
	ID string `json:"id"`
}
