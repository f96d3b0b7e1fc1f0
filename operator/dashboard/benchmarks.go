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
	// A key of an unexpected type does not stop the decoder, so a later format still gives its number.
	err = json.Unmarshal(text, &answer.Results)
	if format := answer.Results.Format; format > resultsFormat {
		return answer, Problemf(api.Invalid, "this run has format %d, and this operator reads %d; upgrade it, or use `memlane bench report` of the run's release", format, resultsFormat)
	} else if err != nil || format < 1 {
		return answer, Problemf(api.Invalid, "spec.results is not what `memlane bench run` writes; run the benchmark again")
	}
	return answer, nil
}
