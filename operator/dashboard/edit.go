package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"memlane.io/memlane/operator/dashboard/api"
)

const mostRevisions = 5

// Editor reads and writes policies with one viewer's rights. Its errors are *api.Problem where it knows the reason.
type Editor interface {
	Get(ctx context.Context, name api.Ref) (Document, error)
	// Update stores the spec that edit makes of the policy as it is now, and may call edit again after a race.
	Update(ctx context.Context, name api.Ref, dryRun bool, edit func(Document) (api.PolicySpec, error)) (Document, error)
}

// Document is a policy as it is stored.
type Document struct {
	Spec       api.PolicySpec
	CanEdit    bool
	ManagedBy  string
	Workloads  []Governed
	Conditions []api.Condition
	Revisions  []api.Revision
}

// RevisionsAfter is what the document's revisions become when user replaces its spec.
func (d Document) RevisionsAfter(user string) []api.Revision {
	replaced := api.Revision{ReplacedAt: time.Now().UTC().Truncate(time.Second), ReplacedBy: user, Spec: d.Spec}
	return first(mostRevisions, append([]api.Revision{replaced}, d.Revisions...))
}

// HasSpec says whether saving a spec would change nothing.
func (d Document) HasSpec(spec api.PolicySpec) bool { return digest(d.Spec) == digest(spec) }

func digest(value any) string {
	text, _ := json.Marshal(value) // It came from JSON.
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:8])
}

// HandleEdits adds the routes of one policy. They need no telemetry, so the CLI serves them by itself.
func HandleEdits(mux *http.ServeMux, editorFor func(*http.Request) (Editor, error)) {
	add := func(route api.Route, act func(r *http.Request, editor Editor, dryRun bool) (Document, error)) {
		handle(mux, route, func(r *http.Request) (api.Policy, error) {
			editor, err := editorFor(r)
			if err != nil {
				return api.Policy{}, err
			}
			q, err := readQuery(r, route)
			if err != nil {
				return api.Policy{}, err
			}
			document, err := act(r, editor, q.dryRun)
			return policyOf(subjectOf(r), document), err
		})
	}
	add(api.GetPolicy, func(r *http.Request, editor Editor, _ bool) (Document, error) {
		return editor.Get(r.Context(), subjectOf(r))
	})
	add(api.SavePolicy, save)
	add(api.ApplyRecommendation, apply)
}

func policyOf(name api.Ref, d Document) api.Policy {
	return api.Policy{
		Ref: name, Spec: d.Spec, Version: digest(d.Spec), CanEdit: d.CanEdit, ManagedBy: d.ManagedBy,
		Conditions: first(defaultLimit, d.Conditions), Revisions: first(mostRevisions, d.Revisions),
		Workloads: each(first(defaultLimit, d.Workloads), func(g Governed) api.Ref { return api.Ref{Namespace: name.Namespace, Name: g.Name} }),
	}
}

func save(r *http.Request, editor Editor, dryRun bool) (Document, error) {
	update, err := readBody[api.PolicyUpdate](r)
	if err != nil {
		return Document{}, err
	} else if update.Spec == nil || update.Version == "" {
		return Document{}, Problemf(api.BadRequest, "give both the new spec, which is {} for the defaults, and the version that was edited")
	}
	return editor.Update(r.Context(), subjectOf(r), dryRun, func(now Document) (api.PolicySpec, error) {
		if digest(now.Spec) != update.Version {
			return nil, Problemf(api.Conflict, "someone changed this policy after it was read; read it again, and make the edit on that")
		}
		return update.Spec, nil
	})
}

func apply(r *http.Request, editor Editor, dryRun bool) (Document, error) {
	application, err := readBody[api.Application](r)
	if err != nil {
		return Document{}, err
	}
	return editor.Update(r.Context(), subjectOf(r), dryRun, func(now Document) (api.PolicySpec, error) {
		at := slices.IndexFunc(now.Workloads, func(g Governed) bool {
			return g.Name == application.Workload && g.advice() != nil && digest(g.advice().Settings) == application.ID
		})
		if at < 0 {
			return nil, Problemf(api.Conflict, "the tuner no longer recommends that for %s; look at what it says now", application.Workload)
		}
		spec := SpecOf(now.Spec)
		return spec, overlay(spec, SpecOf(now.Workloads[at].advice().Settings.SpecPatch()))
	})
}

// overlay puts a patch's values in a spec. The tuner advises only on fields that are `auto`, so
// another value there is a person's, and newer than the advice.
func overlay(spec, patch map[string]any) error {
	for key, value := range patch {
		section, isSection := value.(map[string]any)
		existing, hasSection := spec[key].(map[string]any)
		if isSection && hasSection {
			if err := overlay(existing, section); err != nil {
				return err
			}
		} else if old := spec[key]; old == nil || old == "auto" || fmt.Sprint(old) == fmt.Sprint(value) {
			spec[key] = value
		} else {
			return Problemf(api.Conflict, "someone set %s to %v after this was recommended; change it in the policy's editor", key, old)
		}
	}
	return nil
}
