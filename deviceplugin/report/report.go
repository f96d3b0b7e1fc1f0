// Package report is what the device plugin tells the node's agent about DSA, through a file.
package report

import (
	"memlane.io/memlane/operator/api/admin"
)

// Version is that of the file's format.
const Version = 1

// Problem is a cause with its remedy.
type Problem = admin.DSAProblem

// Report describes a node's queues.
type Report struct {
	// Why no queue is on offer.
	Problem *Problem `json:"problem,omitempty"`
	// Why each device that is not as the chart asks is not.
	Provisioning []Problem `json:"provisioning,omitempty"`
	Queues       []Queue   `json:"queues,omitempty"`
}

// Queue is a work queue that is enabled, or once was on offer.
type Queue struct {
	Name string `json:"name"`
	Mode string `json:"mode"`
	// -1 if the firmware names none.
	NUMANode int64               `json:"numaNode"`
	State    admin.DSAQueueState `json:"state"`
	Problem  *Problem            `json:"problem,omitempty"`
}
