package cli

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// clusterCheck looks at one thing about a subject: a cluster, or a pod in it. One that does not apply
// gives no result.
type clusterCheck[Subject any] struct {
	name string
	run  func(Subject, context.Context) ([]checkResult, error)
	// vital means that later checks would say nothing useful if this one fails.
	vital bool
}

func runClusterChecks[Subject interface{ explain(error) error }](ctx context.Context, subject Subject, checks []clusterCheck[Subject]) []checkResult {
	var all []checkResult
	for _, check := range checks {
		results, err := check.run(subject, ctx)
		switch {
		case apierrors.IsForbidden(err) && !check.vital:
			results = append(results, found(warned, "not checked: "+err.Error(), "run this as a user who may")...)
		case err != nil:
			results = append(results, foundIn(failed, subject.explain(err).Error())...)
		}
		for _, result := range results {
			result.Name = check.name
			all = append(all, result)
		}
		if check.vital && anyFailed(results) {
			break
		}
	}
	return all
}

// foundIn takes a message that is a cause, then "; " and its remedy.
func foundIn(outcome outcome, message string) []checkResult {
	detail, remedy, _ := strings.Cut(message, "; ")
	return found(outcome, detail, remedy)
}

// orPassed stands in for a check that found nothing wrong.
func orPassed(results []checkResult, detail string) []checkResult {
	if len(results) == 0 {
		return found(passed, detail, "")
	}
	return results
}

func anyFailed(results []checkResult) bool {
	return slices.ContainsFunc(results, func(result checkResult) bool { return result.Outcome == failed })
}

// few keeps a list of a large cluster's nodes to a line.
func few(names []string) string {
	const shown = 5
	if len(names) > shown {
		return list(names[:shown]) + " and " + count(len(names)-shown, "other")
	}
	return list(names)
}
