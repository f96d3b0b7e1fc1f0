package telemetry

import "time"

const (
	// Step is how often the store takes a view, and how often the nodes of a small cluster report.
	Step = 5 * time.Second
	// trialStep is how often a node reports during a trial, each report being one sample for the tuner.
	trialStep = time.Second

	// intervalHeader is where the receiver tells a node how long to wait until its next report.
	intervalHeader  = "Memlane-Interval"
	longestInterval = 3 * Step
	nodesPerStep    = 250

	// staleAfterIntervals is how long a node's last rates stand in for reports that do not come.
	staleAfterIntervals = 4
)

// Interval is how often each of so many nodes reports. Decoding exports is most of the operator's work,
// so a large cluster sends fewer.
func Interval(nodes int) time.Duration {
	return min(Step*time.Duration(1+(nodes-1)/nodesPerStep), longestInterval)
}
