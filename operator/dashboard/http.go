package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"memlane.io/memlane/operator/dashboard/api"
	"memlane.io/memlane/operator/telemetry"
)

const (
	largestBody  = 256 << 10
	defaultLimit = 100
	largestLimit = 1000
	patience     = 20 * time.Second
)

// Serve runs an HTTP server until ctx ends.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: patience, WriteTimeout: 2 * patience, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Problemf makes an error that the API answers with as it is.
func Problemf(reason api.Reason, format string, args ...any) *api.Problem {
	return &api.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Fail answers with an error. One that is no *api.Problem counts as Unavailable.
func Fail(w http.ResponseWriter, err error) {
	problem := &api.Problem{Reason: api.Unavailable, Message: err.Error()}
	if errors.As(err, &problem); problem.Reason == api.Unauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	respond(w, problem.Status(), problem)
}

func respond(w http.ResponseWriter, status int, body any) {
	text, err := json.Marshal(body)
	if err != nil {
		Fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // It fails only if nobody is listening any more.
}

func handle[T any](mux *http.ServeMux, route api.Route, answer func(*http.Request) (T, error)) {
	if _, matches := route.Response.(T); !matches {
		panic(route.ID + " does not answer with the type that its route declares")
	}
	mux.HandleFunc(route.Pattern(), func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		if body, err := answer(r.WithContext(ctx)); err != nil {
			Fail(w, err)
		} else {
			respond(w, http.StatusOK, body)
		}
	})
}

func subjectOf(r *http.Request) api.Ref {
	return api.Ref{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

// readBody insists on JSON's media type, which another site's form cannot send through a proxy that signs in by cookie.
func readBody[T any](r *http.Request) (body T, _ error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return body, Problemf(api.BadRequest, "the body is not marked as JSON; send Content-Type: application/json")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, largestBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, Problemf(api.BadRequest, "cannot read the body: %v; send the JSON that openapi.json describes", err)
	}
	return body, nil
}

// query is a request's parameters, with their defaults filled in.
type query struct {
	namespace, search, sort string
	window                  telemetry.Window
	limit, offset           int
	dryRun                  bool
}

func readQuery(r *http.Request, route api.Route) (query, error) {
	given := r.URL.Query()
	for name, values := range given {
		// A mistyped dryRun must not save.
		if !slices.Contains(route.Query, name) {
			return query{}, Problemf(api.BadRequest, "%s has no parameter %q; it takes %q", route.Path, name, route.Query)
		}
		if allowed := api.Parameters[name].Values; allowed != nil && !slices.Contains(allowed, values[0]) {
			return query{}, Problemf(api.BadRequest, "%s is %q; give one of %s", name, values[0], strings.Join(allowed, ", "))
		}
	}
	q := query{
		namespace: given.Get("namespace"), search: strings.ToLower(strings.TrimSpace(given.Get("q"))), sort: given.Get("sort"),
		window: telemetry.Window(max(slices.Index(api.Parameters["window"].Values, given.Get("window")), 0)),
	}
	var err error
	if q.limit, err = strconv.Atoi(cmp.Or(given.Get("limit"), strconv.Itoa(defaultLimit))); err != nil || q.limit < 1 || q.limit > largestLimit {
		return q, Problemf(api.BadRequest, "limit is %q; give 1 to %d", given.Get("limit"), largestLimit)
	}
	if q.offset, err = strconv.Atoi(cmp.Or(given.Get("offset"), "0")); err != nil || q.offset < 0 {
		return q, Problemf(api.BadRequest, "offset is %q; give a whole number from 0", given.Get("offset"))
	}
	if q.dryRun, err = strconv.ParseBool(given.Get("dryRun")); err != nil && given.Has("dryRun") {
		return q, Problemf(api.BadRequest, "dryRun is %q; give true or false", given.Get("dryRun"))
	}
	return q, nil
}

// matches says whether any of the names has the text that was searched for.
func (q query) matches(names ...api.Ref) bool {
	return q.search == "" || slices.ContainsFunc(names, func(name api.Ref) bool {
		return strings.Contains(strings.ToLower(name.Namespace+"/"+name.Name), q.search)
	})
}

func pageOf[T any](q query, items []T) []T {
	return first(q.limit, items[min(q.offset, len(items)):])
}

// first is never nil, which JSON would write as null.
func first[T any](n int, items []T) []T {
	return append([]T{}, items[:min(n, len(items))]...)
}

// each is never nil either.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func compareRefs(a, b api.Ref) int {
	if order := strings.Compare(a.Namespace, b.Namespace); order != 0 {
		return order
	}
	return strings.Compare(a.Name, b.Name)
}
