package v1alpha1

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BenchmarkRun is the record of one `memlane bench run --cluster`. The command writes it when the run
// has ended, and it stays until someone deletes it. Creating one starts nothing.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=memlane
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.spec.node`
// +kubebuilder:printcolumn:name="Workloads",type=string,JSONPath=`.spec.workloads`
// +kubebuilder:printcolumn:name="Scale",type=string,JSONPath=`.spec.scale`
// +kubebuilder:printcolumn:name="Met",type=integer,JSONPath=`.spec.metTargets`
// +kubebuilder:printcolumn:name="Missed",type=integer,JSONPath=`.spec.missedTargets`
// +kubebuilder:printcolumn:name="Failed",type=integer,JSONPath=`.spec.failedCells`
// +kubebuilder:printcolumn:name="Image",type=string,priority=1,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BenchmarkRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec BenchmarkRunSpec `json:"spec"`
}

// BenchmarkRunSpec is what ran, and what it found.
type BenchmarkRunSpec struct {
	// The node that both pods ran on.
	// +kubebuilder:validation:MaxLength=253
	Node string `json:"node"`
	// The pods' image.
	// +kubebuilder:validation:MaxLength=1024
	Image string `json:"image"`
	// The workloads that were measured.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=atomic
	Workloads []string `json:"workloads"`
	// The share of the workloads' full size, as a decimal number.
	// +kubebuilder:validation:MaxLength=32
	Scale string `json:"scale"`
	// How many of the benchmark's targets were met.
	// +kubebuilder:validation:Minimum=0
	MetTargets int32 `json:"metTargets"`
	// How many were missed.
	// +kubebuilder:validation:Minimum=0
	MissedTargets int32 `json:"missedTargets"`
	// How many cells could not be measured, or gave a wrong output.
	// +kubebuilder:validation:Minimum=0
	FailedCells int32 `json:"failedCells"`
	// The JSON of `memlane bench run -o json`, compressed with gzip. Its field `format` is its version.
	// +kubebuilder:validation:MaxLength=1048576
	Results []byte `json:"results"`
}

const (
	// largestResults bounds what a stored run can make its reader allocate.
	largestResults = 8 << 20
	// largestPacked is the field's limit, before base64.
	largestPacked = 768 << 10
)

// ErrResultsTooLarge is for results that a BenchmarkRun cannot hold.
var ErrResultsTooLarge = errors.New("the results are too large for a BenchmarkRun")

// SetResults stores a run's JSON.
func (s *BenchmarkRunSpec) SetResults(results []byte) error {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, err := compressor.Write(results)
	if err := errors.Join(err, compressor.Close()); err != nil {
		return err
	} else if len(results) > largestResults || packed.Len() > largestPacked {
		return ErrResultsTooLarge
	}
	s.Results = packed.Bytes()
	return nil
}

// ReadResults gives the JSON that SetResults took.
func (s *BenchmarkRunSpec) ReadResults() (results []byte, _ error) {
	packed, err := gzip.NewReader(bytes.NewReader(s.Results))
	if err == nil {
		results, err = io.ReadAll(io.LimitReader(packed, largestResults+1))
	}
	if err != nil {
		return nil, fmt.Errorf("spec.results is not what `memlane bench run` writes (%w); run the benchmark again", err)
	} else if len(results) > largestResults {
		return nil, fmt.Errorf("spec.results unpacks to over %d MiB; use the file that the run saved", largestResults>>20)
	}
	return results, nil
}

// BenchmarkRunList is a list of BenchmarkRuns.
//
// +kubebuilder:object:root=true
type BenchmarkRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []BenchmarkRun `json:"items"`
}
