package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// storedPrefixes start an argument that names a run in the cluster, as kubectl takes it and prints it.
var storedPrefixes = []string{"benchmarkrun", "benchmarkruns", "benchmarkrun.memlane.io"}

func newBenchReportCommand() *cobra.Command {
	return newRunReader("report RUN", "Show an earlier run as a table, JSON, an HTML page or SVG plots")
}

func newBenchCompareCommand() *cobra.Command {
	return newRunReader("compare BEFORE AFTER", "Tell what changed between two runs from what is noise")
}

// newRunReader makes a command that takes runs as files, and fetches those that a cluster stores.
func newRunReader(use, short string) *cobra.Command {
	var place *place
	cmd := withOwnFlags(use, short, func(python benchPython, args []string) error {
		directory, err := os.MkdirTemp("", "memlane-runs-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(directory)
		for i, arg := range args {
			if kind, name, found := strings.Cut(arg, "/"); found && slices.Contains(storedPrefixes, strings.ToLower(kind)) {
				if args[i], err = place.fetchRun(python.cmd.Context(), name, directory); err != nil {
					return err
				}
			}
		}
		return supervise(python.command(python.cmd.Name(), args...))
	})
	cmd.Long = "A run that a cluster stores is given as benchmarkrun/NAME, with:"
	place = addKubeFlags(cmd)
	return cmd
}

// fetchRun writes a stored run's JSON into a directory, and returns the file's path.
func (p *place) fetchRun(ctx context.Context, name, directory string) (string, error) {
	if name == "" {
		return "", errors.New("benchmarkrun/ needs a name after it; `kubectl get benchmarkruns -A` lists them")
	}
	c, err := p.connect()
	if err != nil {
		return "", err
	}
	var run v1alpha1.BenchmarkRun
	if err := c.api.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, &run); apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no run %s in the namespace %s; find it with `kubectl get benchmarkruns -A`, and give its namespace with -n", name, c.namespace)
	} else if err != nil {
		return "", c.explain(err)
	}
	results, err := run.Spec.ReadResults()
	if err != nil {
		return "", fmt.Errorf("cannot read the run %s: %w", name, err)
	}
	path := filepath.Join(directory, run.Name)
	return path, os.WriteFile(path, results, 0o600)
}

// store keeps a run's results in the cluster, where the dashboard shows them.
func (r *clusterRun) store(ctx context.Context, results []byte) error {
	spec, err := recordOf(results)
	if err == nil {
		spec.Node, spec.Image = r.node, r.image
		err = r.explain(r.api.Create(ctx, &v1alpha1.BenchmarkRun{ObjectMeta: r.metadata(r.name), Spec: spec}))
	}
	if err != nil {
		return fmt.Errorf("the run is saved here, but cannot be stored in the cluster: %w", err)
	}
	r.say("Stored as benchmarkrun/%s in the namespace %s; `memlane dashboard` shows it", r.name, r.namespace)
	return nil
}

func recordOf(results []byte) (spec v1alpha1.BenchmarkRunSpec, _ error) {
	var run struct {
		Scale     float64
		Verdicts  []struct{ Met *bool }
		Workloads []struct {
			Name  string
			Cells []struct{ Status string }
		}
	}
	if err := json.Unmarshal(results, &run); err != nil {
		return spec, err
	}
	spec.Scale, spec.Workloads = strconv.FormatFloat(run.Scale, 'f', -1, 64), []string{}
	for _, verdict := range run.Verdicts {
		if valueOf(verdict.Met) {
			spec.MetTargets++
		} else if verdict.Met != nil {
			spec.MissedTargets++
		}
	}
	for _, workload := range run.Workloads {
		spec.Workloads = append(spec.Workloads, workload.Name)
		for _, cell := range workload.Cells {
			if cell.Status == "failed" {
				spec.FailedCells++
			}
		}
	}
	err := spec.SetResults(results)
	for most := 256; most > 0 && errors.Is(err, v1alpha1.ErrResultsTooLarge); most /= 2 {
		var fewer []byte
		if fewer, err = withFewerRequests(results, most); err == nil {
			err = spec.SetResults(fewer)
		}
	}
	return spec, err
}

// withFewerRequests keeps an evenly spread sample of each repeat's requests, and every summary.
func withFewerRequests(results []byte, most int) ([]byte, error) {
	var run map[string]any
	decoder := json.NewDecoder(bytes.NewReader(results))
	decoder.UseNumber()
	if err := decoder.Decode(&run); err != nil {
		return nil, err
	}
	for _, repeat := range objectsUnder(objectsUnder(objectsUnder([]map[string]any{run}, "workloads"), "cells"), "repeats") {
		if requests, _ := repeat["requests"].([]any); len(requests) > most {
			sample := make([]any, most)
			for i := range sample {
				sample[i] = requests[(2*i+1)*len(requests)/(2*most)]
			}
			repeat["requests"] = sample
		}
	}
	notes, _ := run["notes"].([]any)
	run["notes"] = append(notes, fmt.Sprintf("To fit in the cluster, this copy keeps %s of each repeat. Its summaries are those of all.", count(most, "request")))
	return json.Marshal(run)
}

func objectsUnder(parents []map[string]any, key string) (objects []map[string]any) {
	for _, parent := range parents {
		items, _ := parent[key].([]any)
		for _, item := range items {
			if object, isObject := item.(map[string]any); isObject {
				objects = append(objects, object)
			}
		}
	}
	return objects
}
