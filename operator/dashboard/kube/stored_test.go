package kube

import (
	"errors"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestTheFirstFormatOfAPolicysRevisionsIsStillRead(t *testing.T) {
	var policy unstructured.Unstructured
	text, err := os.ReadFile("../../api/v1alpha1/testdata/offloadpolicy.json")
	if err := errors.Join(err, policy.UnmarshalJSON(text)); err != nil {
		t.Fatal(err)
	}
	revisions := documentOf(&policy).Revisions
	if len(revisions) != 1 || revisions[0].ReplacedAt.Year() != 2026 || revisions[0].ReplacedBy != "developer" || revisions[0].Spec["delivery"] != "shared" {
		t.Errorf("got %+v", revisions)
	}
}
