package kube

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation/path"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

const (
	fieldManager = "memlane-dashboard"
	// revisionsAnnotation keeps earlier specs with the policy, where every replica and every CLI finds them.
	revisionsAnnotation = v1alpha1.Prefix + "revisions.v1"
	// largestRevisions leaves most of an object's 256 KiB of annotations to others.
	largestRevisions = 48 << 10
)

// Editor edits policies through a client that has the viewer's own credentials, so that the API server
// authorises, validates and audits each request as theirs.
type Editor struct {
	API  client.Client
	User string
}

// Get implements dashboard.Editor.
func (e Editor) Get(ctx context.Context, name api.Ref) (dashboard.Document, error) {
	object, err := e.fetch(ctx, name)
	if err != nil {
		return dashboard.Document{}, Explain(err)
	}
	attributes := attributesOf(dashboard.EditPolicies, name.Namespace)
	attributes.Name = name.Name
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	err = e.API.Create(ctx, review)
	document := documentOf(object)
	document.CanEdit = review.Status.Allowed
	return document, Explain(err)
}

// Update implements dashboard.Editor. It tries again when the write of a status got in between.
func (e Editor) Update(ctx context.Context, name api.Ref, dryRun bool, edit func(dashboard.Document) (api.PolicySpec, error)) (saved dashboard.Document, _ error) {
	options := []client.UpdateOption{client.FieldOwner(fieldManager), client.FieldValidation(metav1.FieldValidationStrict)}
	if dryRun {
		options = append(options, client.DryRunAll)
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := e.fetch(ctx, name)
		if err != nil {
			return err
		}
		now := documentOf(object)
		spec, err := edit(now)
		if err != nil {
			return err
		}
		if object.Object["spec"] = map[string]any(dashboard.SpecOf(spec)); !now.HasSpec(spec) {
			if err := unstructured.SetNestedField(object.Object, encodeRevisions(now.RevisionsAfter(e.User)), "metadata", "annotations", revisionsAnnotation); err != nil {
				return err
			}
		}
		err = e.API.Update(ctx, object, options...)
		saved = documentOf(object)
		return err
	})
	saved.CanEdit = true
	return saved, Explain(err)
}

// fetch is untyped, so that fields of a newer release survive an edit.
func (e Editor) fetch(ctx context.Context, name api.Ref) (*unstructured.Unstructured, error) {
	if len(path.IsValidPathSegmentName(name.Namespace))+len(path.IsValidPathSegmentName(name.Name)) > 0 {
		return nil, dashboard.Problemf(api.NotFound, "no policy can be named %q in %q; pick one from the list", name.Name, name.Namespace)
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("OffloadPolicy"))
	return object, e.API.Get(ctx, client.ObjectKey(name), object)
}

func documentOf(object *unstructured.Unstructured) dashboard.Document {
	var status v1alpha1.OffloadPolicyStatus
	if written, has := object.Object["status"].(map[string]any); has {
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(written, &status) // The spec can be edited without it.
	}
	document := dashboard.Document{
		Spec: dashboard.SpecOf(object.Object["spec"]), ManagedBy: managerOf(object),
		Workloads: governedBy(&status), Conditions: dashboard.ConditionsOf(status.Conditions),
	}
	var revisions []api.Revision
	_ = json.Unmarshal([]byte(object.GetAnnotations()[revisionsAnnotation]), &revisions) // Anyone may have edited it.
	for _, revision := range revisions {
		if revision.Spec != nil {
			document.Revisions = append(document.Revisions, revision)
		}
	}
	return document
}

func encodeRevisions(revisions []api.Revision) string {
	for ; ; revisions = revisions[:len(revisions)-1] {
		if text, _ := json.Marshal(revisions); len(text) <= largestRevisions {
			return string(text)
		}
	}
}

func managerOf(object metav1.Object) string {
	labels := object.GetLabels()
	switch {
	case object.GetAnnotations()["argocd.argoproj.io/tracking-id"] != "", labels["argocd.argoproj.io/instance"] != "":
		return "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "", labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	case labels[v1alpha1.LabelManagedBy] == v1alpha1.ManagedByOperator:
		return ""
	default:
		return labels[v1alpha1.LabelManagedBy]
	}
}

// Explain turns the API server's refusal into the dashboard's.
func Explain(err error) error {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return err
	}
	status := refusal.Status()
	switch status.Reason {
	case metav1.StatusReasonUnauthorized:
		return dashboard.Problemf(api.Unauthorized, "the cluster does not accept these credentials; log in again")
	case metav1.StatusReasonForbidden:
		return dashboard.Problemf(api.Forbidden, "%s; ask for the role memlane-viewer to look, or memlane-editor to save", status.Message)
	case metav1.StatusReasonNotFound:
		return dashboard.Problemf(api.NotFound, "%s; pick one from the list", status.Message)
	case metav1.StatusReasonConflict:
		return dashboard.Problemf(api.Conflict, "the policy keeps changing; try again")
	case metav1.StatusReasonInvalid, metav1.StatusReasonBadRequest:
		problem := dashboard.Problemf(api.Invalid, "%s", status.Message)
		if status.Details != nil {
			for _, cause := range status.Details.Causes {
				if field, inSpec := strings.CutPrefix(cause.Field, "spec."); inSpec {
					problem.Fields = append(problem.Fields, api.FieldProblem{Field: field, Message: plainCause(cause.Message)})
				}
			}
		}
		return problem
	default:
		return err
	}
}

// plainCause drops the start of `Invalid value: "string": must be auto or a size`, where a rule of the CRD says it all.
func plainCause(message string) string {
	if _, rule, found := strings.Cut(message, ": must "); found {
		return "must " + rule
	}
	return message
}
