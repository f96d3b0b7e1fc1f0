package dashboard_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

const results = `{"format": 1, "benchmark": "run", "seconds": 90, "machine": {"cores": 2}, "claims": [], "notes": [],
"verdicts": [{"workload": "pagerank", "figure": null, "met": null}],
"workloads": [{"name": "pagerank", "cells": [
  {"name": "memlane", "status": "ok", "summary": {"throughput": {"value": 4, "low": null, "high": null}}, "repeats": [{}]},
  {"name": "ray", "status": "not-run", "summary": null}]}]}`

// addRun stores one that is newer than the others.
func (r *rig) addRun(name telemetry.Name, results string) {
	run := v1alpha1.BenchmarkRun{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, CreationTimestamp: metav1.NewTime(time.Unix(int64(len(r.runs)), 0))},
		Spec:       v1alpha1.BenchmarkRunSpec{Node: "worker-" + name.Name},
	}
	if err := run.Spec.SetResults([]byte(results)); err != nil {
		r.t.Fatal(err)
	}
	r.runs = append(r.runs, run)
}

func (r *rig) Runs(_ context.Context, namespace string) ([]v1alpha1.BenchmarkRun, error) {
	return slices.DeleteFunc(slices.Clone(r.runs), func(run v1alpha1.BenchmarkRun) bool { return namespace != "" && run.Namespace != namespace }), nil
}

func (r *rig) Run(_ context.Context, name api.Ref) (*v1alpha1.BenchmarkRun, error) {
	for _, run := range r.runs {
		if run.Namespace == name.Namespace && run.Name == name.Name {
			return &run, nil
		}
	}
	return nil, nil
}

func TestRunsAreListedNewestFirstForThoseWhoMayListThem(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ token, query, want string }{
		{"*", "", "[ledger camera]"}, {"*", "?q=WORKER-cam", "[camera]"}, {"*", "?namespace=secret", "[ledger]"},
		{"runs:vision", "", "[camera]"}, {"runs:vision", "?q=ledger", "[]"}, {"vision,secret", "", "[]"},
	} {
		var names []string
		for _, run := range get[api.BenchmarkList](r, c.token, "/benchmarks"+c.query).Items {
			names = append(names, run.Name)
		}
		expect(t, c.token+c.query, names, c.want)
	}
	for _, path := range []string{"/benchmarks?namespace=secret", "/benchmarks/secret/ledger", "/benchmarks/secret/absent"} {
		status, _ := r.ask("runs:vision,secret", http.MethodGet, path, "")
		expect(t, path, status, "403")
	}
	cells := get[api.Benchmark](r, "runs:vision", "/benchmarks/vision/camera").Results.Workloads[0].Cells
	expect(t, "cells", []any{cells[0].Summary.Throughput, cells[1].Summary == nil}, "[{4 <nil> <nil>} true]")
}

func TestARunThatCannotBeReadSaysWhy(t *testing.T) {
	r := newRig(t)
	for name, results := range map[string]string{"newer": `{"workloads": 1, "format": 2}`, "other": `{}`, "torn": `{"format": 1, "wor`, "raw": ""} {
		r.addRun(telemetry.Name{Namespace: "vision", Name: name}, results)
		if name == "raw" {
			r.runs[len(r.runs)-1].Spec.Results = []byte("not gzip")
		}
	}
	for name, want := range map[string]string{"newer": "has format 2", "other": "is not what", "torn": "is not what", "raw": "is not what", "absent": "there is no run absent"} {
		if status, body := r.ask("*", http.MethodGet, "/benchmarks/vision/"+name, ""); status == http.StatusOK || !strings.Contains(body, want) {
			t.Errorf("%s: %d %s", name, status, body)
		}
	}
	expect(t, "the list", get[api.BenchmarkList](r, "*", "/benchmarks").Total, "6")
}

func TestARunOfCountlessItemsIsRefusedButNotOneOfManyRequests(t *testing.T) {
	r := newRig(t)
	half := "[{}" + strings.Repeat(",{}", 6000) + "]"
	for name, c := range map[string]struct {
		keys    string
		refused bool
	}{
		"cells":    {`"workloads": [{"cells": HALF}, {"cells": HALF}]`, true},
		"lists":    {`"workloads": HALF, "verdicts": HALF`, true},
		"repeated": {`"workloads": [{"cells": HALF, "cells": HALF, "cells": []}], "workloads": []`, true},
		"requests": {`"workloads": [{"cells": [{"repeats": [{"requests": HALF}, {"requests": HALF}]}]}]`, false},
	} {
		r.addRun(telemetry.Name{Namespace: "vision", Name: name}, `{"format": 1, `+strings.ReplaceAll(c.keys, "HALF", half)+"}")
		status, body := r.ask("*", http.MethodGet, "/benchmarks/vision/"+name, "")
		if (status != http.StatusOK) != c.refused || strings.Contains(body, "over 10000 cells") != c.refused {
			t.Errorf("%s: %d %.200s", name, status, body)
		}
	}
}
