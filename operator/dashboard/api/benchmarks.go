package api

import "time"

// BenchmarkList is one page of the stored runs of `memlane bench run --cluster`.
type BenchmarkList struct {
	Items []BenchmarkSummary `json:"items"`
	Total int                `json:"total"`
}

// BenchmarkSummary is what ran, and how it went.
type BenchmarkSummary struct {
	Ref
	// When the run was stored.
	Ended     time.Time `json:"ended"`
	Node      string    `json:"node"`
	Image     string    `json:"image"`
	Workloads []string  `json:"workloads"`
	// The share of the workloads' full size, as a decimal number.
	Scale         string `json:"scale"`
	MetTargets    int    `json:"metTargets"`
	MissedTargets int    `json:"missedTargets"`
	FailedCells   int    `json:"failedCells"`
}

// Benchmark is one run.
type Benchmark struct {
	BenchmarkSummary
	Results BenchmarkResults `json:"results"`
}

// BenchmarkResults is part of the JSON of `memlane bench run`, and so has that format's keys.
// Times are in seconds.
type BenchmarkResults struct {
	Format    int                 `json:"format"`
	Seconds   float64             `json:"seconds"`
	Machine   BenchmarkMachine    `json:"machine"`
	Workloads []BenchmarkWorkload `json:"workloads,omitempty"`
	Verdicts  []BenchmarkVerdict  `json:"verdicts,omitempty"`
	// Left out unless DSA hardware did the copying.
	Claims []BenchmarkClaim `json:"claims,omitempty"`
	Notes  []string         `json:"notes,omitempty"`
}

// BenchmarkMachine is the node, as the client's pod saw it.
type BenchmarkMachine struct {
	Processor   string `json:"processor"`
	Cores       int    `json:"cores"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// BenchmarkWorkload is one application, run in several ways.
type BenchmarkWorkload struct {
	Name         string `json:"name"`
	Library      string `json:"library"`
	RequestBytes int64  `json:"request_bytes"`
	ReplyBytes   int64  `json:"reply_bytes"`
	// One of pretrained, seeded, trained and none.
	Weights string          `json:"weights"`
	Model   string          `json:"model"`
	Cells   []BenchmarkCell `json:"cells,omitempty"`
}

// BenchmarkCell is one way to run a workload.
type BenchmarkCell struct {
	Name    string           `json:"name"`
	Setting BenchmarkSetting `json:"setting"`
	// One of ok, invalid, failed and not-run. Only the first has a summary, and the others a reason.
	Status  string            `json:"status"`
	Reason  string            `json:"reason"`
	Summary *BenchmarkFigures `json:"summary,omitempty"`
	Path    *BenchmarkPath    `json:"path,omitempty"`
}

// BenchmarkPath is how memlane carried the larger payload.
type BenchmarkPath struct {
	// What copied it. A name that ends in -model is software that stands in for a device.
	Engine string `json:"engine"`
}

// BenchmarkSetting is what tells a cell from the others.
type BenchmarkSetting struct {
	Transport string `json:"transport"`
	// One of default, cpu-baseline, offload-baseline, setting and peer.
	Role string `json:"role"`
	// One of auto, sync, async and pipelined. Except in sync, transport time includes waiting behind earlier calls.
	Mode string `json:"mode"`
	// One of unpinned, under, matched and over. Only cells with the same one can be compared.
	Subscription string `json:"subscription"`
	Clients      int    `json:"clients"`
}

// BenchmarkFigures is what a cell measured.
type BenchmarkFigures struct {
	// Requests per second.
	Throughput Estimate `json:"throughput"`
	// A call's time, minus its handler's.
	TransportSeconds  Estimate `json:"transport_seconds"`
	LatencyP50Seconds float64  `json:"latency_p50_seconds"`
	LatencyP99Seconds float64  `json:"latency_p99_seconds"`
	CPUSecondsPerGB   float64  `json:"cpu_seconds_per_gb"`
	PeakMemoryBytes   int64    `json:"peak_memory_bytes"`
}

// Estimate is a figure, with its 95% confidence interval if there were repeats.
type Estimate struct {
	Value float64  `json:"value"`
	Low   *float64 `json:"low,omitempty"`
	High  *float64 `json:"high,omitempty"`
}

// BenchmarkVerdict is a target beside its figure.
type BenchmarkVerdict struct {
	Workload string    `json:"workload"`
	Target   string    `json:"target"`
	Bound    string    `json:"bound"`
	Figure   *Estimate `json:"figure,omitempty"`
	// Left out, as the figure is, if the run lacks a cell that the target needs.
	Met *bool `json:"met,omitempty"`
}

// BenchmarkClaim is one of Rocket's published gains, beside this run's.
type BenchmarkClaim struct {
	Name     string   `json:"name"`
	Unit     string   `json:"unit"`
	Claimed  float64  `json:"claimed"`
	Measured *float64 `json:"measured,omitempty"`
	// The workload and cell that gave the measured figure, or why there is none.
	Source string `json:"source"`
}
