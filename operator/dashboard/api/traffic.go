package api

import "time"

// AnyNamespace is that of a local sidecar's default policy.
const AnyNamespace = "*"

// Ref names a workload, a service or a policy.
type Ref struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Freshness is how current an answer is.
type Freshness struct {
	// The server's clock, against which to read every other time.
	Now time.Time `json:"now"`
	// When the newest report behind this answer arrived. Absent if none has.
	NewestReport *time.Time `json:"newestReport,omitempty"`
	// Whether reports have stopped.
	Stale bool `json:"stale"`
	// When this server began to keep history.
	HistorySince time.Time `json:"historySince"`
}

// Rates are traffic over the last few seconds, or over one step of a series. A workload's cover the
// calls that it makes and those that it answers; totals count each call once.
type Rates struct {
	// Calls made.
	CallsPerSecond float64 `json:"callsPerSecond"`
	// Calls answered for others.
	ServedPerSecond float64 `json:"servedPerSecond"`
	ErrorsPerSecond float64 `json:"errorsPerSecond"`
	// Payload bytes, requests and replies together.
	BytesPerSecond float64 `json:"bytesPerSecond"`
	// The CPU use of the connected processes. 0 for an edge or an operation.
	CPUCores float64 `json:"cpuCores"`
	// The median time of a call. Absent if none was timed.
	P50Seconds *float64 `json:"p50Seconds,omitempty"`
	P99Seconds *float64 `json:"p99Seconds,omitempty"`
}

// Phases are the mean time that a call spent in each. A caller waits, and a server runs the handler.
type Phases struct {
	QueuedSeconds  float64 `json:"queuedSeconds"`
	CopyingSeconds float64 `json:"copyingSeconds"`
	WaitingSeconds float64 `json:"waitingSeconds"`
	HandlerSeconds float64 `json:"handlerSeconds"`
}

// Point is one step of a series. A step that no report covers has no point.
type Point struct {
	// The end of the step.
	Time time.Time `json:"time"`
	Rates
	// Absent if no call was timed, and in the overview.
	Phases *Phases `json:"phases,omitempty"`
}

// Overview is the traffic of everything that the viewer asked for and may see.
type Overview struct {
	Freshness Freshness `json:"freshness"`
	Totals    Rates     `json:"totals"`
	// The totals over time, oldest first. They follow `namespace`, but not `q`. A viewer of several
	// namespaces but not all gets no percentiles here.
	Series      []Point `json:"series"`
	StepSeconds int     `json:"stepSeconds"`
	Workloads   int     `json:"workloads"`
	// How many recommendations wait.
	Recommendations int `json:"recommendations"`
	// Absent if the viewer may not see nodes.
	Nodes *NodeCounts `json:"nodes,omitempty"`
	// The busiest, first.
	Edges      []Edge `json:"edges"`
	TotalEdges int    `json:"totalEdges"`
	// What is missing from the figures, such as series dropped at a limit, with the remedy.
	Warnings []string `json:"warnings"`
}

// NodeCounts are how many nodes there are, and how many report.
type NodeCounts struct {
	Total     int `json:"total"`
	Reporting int `json:"reporting"`
}

// Edge is the calls of one workload to one service by one path.
type Edge struct {
	// The calling workload. Empty for a caller that came through the gateway, or that the viewer may not see.
	From    Ref `json:"from"`
	Service Ref `json:"service"`
	// The workloads that answer, if the viewer may see their namespace.
	Servers []Ref  `json:"servers"`
	Path    string `json:"path" jsonschema:"enum=shared,enum=isolated,enum=remote,enum=gateway"`
	// How most of the requests got into shared memory: inline, in-place, or the engine that copied.
	Engine string `json:"engine"`
	Rates
}

// WorkloadSummary is a workload in a list.
type WorkloadSummary struct {
	Ref
	Rates
	// How many nodes report it.
	Nodes int `json:"nodes"`
	// Whether its reports have stopped.
	Stale bool `json:"stale"`
	// The policy that governs it.
	Policy *Ref `json:"policy,omitempty"`
	// The tuner's state.
	Tuning            string `json:"tuning,omitempty"`
	HasRecommendation bool   `json:"hasRecommendation"`
}

// WorkloadList is a page of workloads.
type WorkloadList struct {
	Freshness Freshness         `json:"freshness"`
	Items     []WorkloadSummary `json:"items"`
	Total     int               `json:"total"`
}

// Workload is all that is known of one.
type Workload struct {
	Ref
	Freshness Freshness `json:"freshness"`
	Rates     Rates     `json:"rates"`
	// Oldest first.
	Series      []Point `json:"series"`
	StepSeconds int     `json:"stepSeconds"`
	// The sizes of what it sent in the window, smallest first.
	Sizes []SizeClass `json:"sizes"`
	// The offload threshold in force. Absent until a pod has reported it.
	ThresholdBytes *int64    `json:"thresholdBytes,omitempty"`
	Settings       []Setting `json:"settings"`
	// The busiest, first.
	Operations []Operation `json:"operations"`
	// The calls that it makes, and those that it answers.
	Calls   []Edge `json:"calls"`
	Callers []Edge `json:"callers"`
	// How its payloads got into shared memory: inline, in-place, or the engine that copied.
	Engines []Share `json:"engines"`
	// Copies that missed their engine, by reason.
	Fallbacks []Share `json:"fallbacks"`
	// The nodes that report it.
	Nodes []string `json:"nodes"`
	// The policy that governs it.
	Policy *Ref `json:"policy,omitempty"`
	// Absent until the tuner has looked at it.
	Tuning *Tuning `json:"tuning,omitempty"`
	// What to mark on the charts, oldest first.
	Changes []Change `json:"changes"`
}

// SizeClass is a bar of a size distribution.
type SizeClass struct {
	// The class holds payloads larger than this.
	AboveBytes int64 `json:"aboveBytes"`
	// Absent for the last class.
	UpToBytes *int64  `json:"upToBytes,omitempty"`
	Count     float64 `json:"count"`
}

// Setting is a setting as the pods report it.
type Setting struct {
	// Its path in a policy's spec, such as polling.strategy.
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source string `json:"source" jsonschema:"enum=policy,enum=tuner,enum=default"`
}

// Operation is the traffic of one operation of one service.
type Operation struct {
	Service Ref    `json:"service"`
	Name    string `json:"name"`
	Role    string `json:"role" jsonschema:"enum=client,enum=server"`
	Rates
}

// Share is how often one of several things happens.
type Share struct {
	Name      string  `json:"name"`
	PerSecond float64 `json:"perSecond"`
}

// Change is a moment at which settings changed.
type Change struct {
	Time    time.Time `json:"time"`
	By      string    `json:"by" jsonschema:"enum=person,enum=tuner"`
	Summary string    `json:"summary"`
}
