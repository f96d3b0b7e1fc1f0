package api

import "time"

// NodeSummary is a node in a list.
type NodeSummary struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	// Whether its telemetry arrives.
	Reporting bool   `json:"reporting"`
	Version   string `json:"version"`
	// What `engine: auto` uses for a large copy.
	Engine string `json:"engine"`
	// Whether new segments get hugepages.
	Hugepages      string  `json:"hugepages"`
	Pods           int     `json:"pods"`
	PoolUsedBytes  int64   `json:"poolUsedBytes"`
	PoolLimitBytes int64   `json:"poolLimitBytes"`
	CallsPerSecond float64 `json:"callsPerSecond"`
	BytesPerSecond float64 `json:"bytesPerSecond"`
}

// NodeList is a page of nodes.
type NodeList struct {
	Freshness Freshness     `json:"freshness"`
	Items     []NodeSummary `json:"items"`
	Total     int           `json:"total"`
}

// Node is all that is known of one.
type Node struct {
	NodeSummary
	Freshness  Freshness   `json:"freshness"`
	Conditions []Condition `json:"conditions"`
	// Oldest first.
	Series      []NodePoint `json:"series"`
	StepSeconds int         `json:"stepSeconds"`
	// Its DSA work queues.
	Queues      []Queue     `json:"queues"`
	Calibration Calibration `json:"calibration"`
	// The busiest of its workloads that the viewer may see, with their rates over all nodes.
	Workloads []WorkloadSummary `json:"workloads"`
}

// Condition is a Kubernetes condition.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status" jsonschema:"enum=True,enum=False,enum=Unknown"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// NodePoint is one step of a node's series.
type NodePoint struct {
	Time                  time.Time `json:"time"`
	PoolUsedBytes         float64   `json:"poolUsedBytes"`
	LargestFreeBlockBytes float64   `json:"largestFreeBlockBytes"`
	// Calls sent and not yet answered, over all channels.
	QueuedCalls    float64 `json:"queuedCalls"`
	CallsPerSecond float64 `json:"callsPerSecond"`
	BytesPerSecond float64 `json:"bytesPerSecond"`
}

// Queue is a DSA work queue.
type Queue struct {
	Name string `json:"name"`
	// Shared or dedicated.
	Mode string `json:"mode"`
	// Whether it works: healthy, skipped, failed or stalled.
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// Descriptors in the queue at the last report.
	Occupancy *float64 `json:"occupancy,omitempty"`
}

// Calibration is what copies cost on a node.
type Calibration struct {
	// Where the figures came from: measured, stored or built-in.
	Source string `json:"source"`
	Paths  []Fit  `json:"paths"`
}

// Fit is the cost of one way of copying: fixedSeconds + bytes / bytesPerSecond.
type Fit struct {
	// A dsa-model fit says nothing about hardware.
	Engine         string  `json:"engine"`
	Path           string  `json:"path"`
	FixedSeconds   float64 `json:"fixedSeconds"`
	BytesPerSecond float64 `json:"bytesPerSecond"`
	// Smaller copies stay on the calling thread. 0 for that thread's own paths.
	ThresholdBytes int64 `json:"thresholdBytes"`
}
