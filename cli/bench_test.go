package cli

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestBenchRunKeepsItsOwnFlagsAndPassesOnTheRest(t *testing.T) {
	for given, want := range map[string]string{
		"all --scale 0.1 --cluster -n lab --matrix": "[--cluster -n lab] [all --scale 0.1 --matrix]",
		"--cluster all -ojson --node=a --repeats 3": "[--cluster -ojson --node=a] [all --repeats 3]",
		"--scale -1 -- --cluster":                   "[] [--scale -1 -- --cluster]",
		"all - --image":                             "[--image] [all -]",
	} {
		if got := fmt.Sprint(splitArguments(newBenchRunCommand().Flags(), strings.Fields(given))); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}

func TestARunTooLargeForTheClusterKeepsASampleOfItsRequests(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	requests := make([]float64, 120_000)
	for i := range requests {
		requests[i] = float64(i) + random.Float64()
	}
	spec, err := recordOf(fmt.Appendf(nil, `{"format": 1, "scale": 0.25, "verdicts": [{"met": true}, {"met": false}, {"met": false}, {"met": null}],
"workloads": [{"name": "vit", "cells": [{"status": "ok", "summary": {"requests": 9007199254740993}, "repeats": [{"requests": %s}]}, {"status": "failed"}]}]}`,
		must(json.Marshal(requests))))
	if got := fmt.Sprintln(spec.Workloads, spec.Scale, spec.MetTargets, spec.MissedTargets, spec.FailedCells, err); got != "[vit] 0.25 1 2 1 <nil>\n" {
		t.Fatal(got)
	}
	var stored struct {
		Notes     []string
		Workloads []struct {
			Cells []struct {
				Summary struct{ Requests int64 }
				Repeats []struct{ Requests []float64 }
			}
		}
	}
	if err := json.Unmarshal(must(spec.ReadResults()), &stored); err != nil {
		t.Fatal(err)
	}
	cell := stored.Workloads[0].Cells[0]
	sample := cell.Repeats[0].Requests
	if len(sample) != 256 || sample[0] > 500 || sample[255] < 119_500 || cell.Summary.Requests != 9007199254740993 || !strings.Contains(stored.Notes[0], "256 requests") {
		t.Errorf("got %+v", stored)
	}
}

func TestAPodThatEndsBadlyIsExplained(t *testing.T) {
	for want, status := range map[string]string{
		"ran out of memory":        `{"containerStatuses": [{"name": "server", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]}`,
		"status 1: No module na":   `{"containerStatuses": [{"name": "server", "state": {"terminated": {"exitCode": 1, "message": "Traceback\nNo module named x\n"}}}]}`,
		"was stopped: low on disk": `{"reason": "Evicted", "message": "low on disk"}`,
	} {
		pod := (&clusterRun{cluster: &cluster{}}).serverPod()
		if err := json.Unmarshal([]byte(status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(failureOf(pod, true)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyTheServerGetsADeviceAndArgumentsStayAsTyped(t *testing.T) {
	run := &clusterRun{cluster: &cluster{}, podOptions: podOptions{image: "bench", startTimeout: 1, givenLimits: map[string]string{"cpu": "2", "nvidia.com/gpu": "1"}}}
	if err := run.resolve(); err != nil {
		t.Fatal(err)
	}
	caller, server := run.clientPod([]string{"$(MEMLANE_BENCH_TOKEN)"}).Spec.Containers[0], run.serverPod().Spec.Containers[0]
	if _, hasCPU := caller.Resources.Limits[corev1.ResourceCPU]; !hasCPU || len(caller.Resources.Limits) != 1 || len(server.Resources.Limits) != 2 || caller.Args[0] != "$$(MEMLANE_BENCH_TOKEN)" {
		t.Errorf("the client is %+v, and the server %+v", caller, server)
	}
}
