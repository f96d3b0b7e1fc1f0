package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
)

// resultsFormat is the version of `memlane bench run`'s JSON that api.BenchmarkResults follows.
const resultsFormat = 1

// mostRunItems bounds a run's memory, since an empty cell takes three bytes to store and hundreds to show.
const mostRunItems = 10_000

// Benchmarks are the stored runs, whoever asks.
type Benchmarks interface {
	// Runs are those of one namespace, or of all if it is empty. They may lack their results.
	Runs(ctx context.Context, namespace string) ([]v1alpha1.BenchmarkRun, error)
	// Run is nil if there is none of that name.
	Run(ctx context.Context, name api.Ref) (*v1alpha1.BenchmarkRun, error)
}

func (r *request) needBenchmarksIn(namespace string) error {
	allowed, err := r.where(SeeBenchmarks, namespace)
	if err == nil && !allowed.has(namespace) {
		return Problemf(api.Forbidden, "%s may not list benchmarkruns in the namespace %s; ask for the role memlane-viewer there", r.viewer.Name(), namespace)
	}
	return err
}

func (r *request) benchmarks() (list api.BenchmarkList, err error) {
	if r.namespace != "" {
		err = r.needBenchmarksIn(r.namespace)
	}
	var runs []v1alpha1.BenchmarkRun
	if err == nil && r.Benchmarks != nil {
		runs, err = r.Benchmarks.Runs(r.ctx, r.namespace)
	}
	if err != nil {
		return list, err
	}
	found := each(runs, summarizeRun)
	allowed, err := r.where(SeeBenchmarks, each(found, func(run api.BenchmarkSummary) string { return run.Namespace })...)
	found = slices.DeleteFunc(found, func(run api.BenchmarkSummary) bool {
		names := each(slices.Concat(run.Workloads, []string{run.Node}), func(name string) api.Ref { return api.Ref{Name: name} })
		return !allowed.has(run.Namespace) || !r.matches(append(names, run.Ref)...)
	})
	slices.SortFunc(found, func(a, b api.BenchmarkSummary) int {
		return cmp.Or(b.Ended.Compare(a.Ended), compareRefs(a.Ref, b.Ref))
	})
	return api.BenchmarkList{Items: pageOf(r.query, found), Total: len(found)}, err
}

func summarizeRun(run v1alpha1.BenchmarkRun) api.BenchmarkSummary {
	spec := run.Spec
	return api.BenchmarkSummary{
		Ref: api.Ref{Namespace: run.Namespace, Name: run.Name}, Ended: run.CreationTimestamp.Time,
		Node: spec.Node, Image: spec.Image, Workloads: append([]string{}, spec.Workloads...), Scale: spec.Scale,
		MetTargets: int(spec.MetTargets), MissedTargets: int(spec.MissedTargets), FailedCells: int(spec.FailedCells),
	}
}

func (r *request) benchmark() (answer api.Benchmark, _ error) {
	err := r.needBenchmarksIn(r.subject.Namespace)
	var run *v1alpha1.BenchmarkRun
	if err == nil && r.Benchmarks != nil {
		run, err = r.Benchmarks.Run(r.ctx, r.subject)
	}
	if err != nil {
		return answer, err
	} else if run == nil {
		return answer, Problemf(api.NotFound, "there is no run %s in the namespace %s; it may have been deleted", r.subject.Name, r.subject.Namespace)
	}
	answer.BenchmarkSummary = summarizeRun(*run)
	text, err := run.Spec.ReadResults()
	if err != nil {
		return answer, Problemf(api.Invalid, "%v", err)
	}
	if hasTooManyItems(text) {
		return answer, Problemf(api.Invalid, "this run has over %d cells, targets or notes; read it with `memlane bench report`", mostRunItems)
	}
	// A key of an unexpected type does not stop the decoder, so a later format still gives its number.
	err = json.Unmarshal(text, &answer.Results)
	if format := answer.Results.Format; format > resultsFormat {
		return answer, Problemf(api.Invalid, "this run has format %d, and this operator reads %d; upgrade it, or use `memlane bench report` of the run's release", format, resultsFormat)
	} else if err != nil || format < 1 {
		return answer, Problemf(api.Invalid, "spec.results is not what `memlane bench run` writes; run the benchmark again")
	}
	return answer, nil
}

// hasTooManyItems counts what api.BenchmarkResults would hold, without holding it. Other faults are the decoder's to report.
func hasTooManyItems(results []byte) bool {
	var lists struct{ Workloads, Verdicts, Claims, Notes itemCount }
	_ = json.Unmarshal(results, &lists)
	if lists.Workloads+lists.Verdicts+lists.Claims+lists.Notes > mostRunItems {
		return true
	}
	var cells struct{ Workloads cellCount }
	_ = json.Unmarshal(results, &cells)
	return cells.Workloads > mostRunItems
}

// itemCount is the length of a list. Those of a repeated key add up, as each would be decoded.
type itemCount int

func (c *itemCount) UnmarshalJSON(list []byte) error {
	var items []struct{}
	_ = json.Unmarshal(list, &items)
	*c += itemCount(len(items))
	return nil
}

// cellCount is the same for the cells of a list of workloads.
type cellCount itemCount

func (c *cellCount) UnmarshalJSON(list []byte) error {
	var workloads []struct{ Cells itemCount }
	_ = json.Unmarshal(list, &workloads)
	for _, workload := range workloads {
		*c += cellCount(workload.Cells)
	}
	return nil
}
