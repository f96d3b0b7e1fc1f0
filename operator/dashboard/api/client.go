package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Request is what a route is asked.
type Request struct {
	// Subject fills in the route's path.
	Subject Ref
	Query   url.Values
	Body    any
}

// Call asks a server through a transport that knows where it is. A refusal is a *Problem.
func Call[T any](ctx context.Context, server http.RoundTripper, route Route, request Request) (answer T, _ error) {
	var body bytes.Buffer
	if request.Body != nil {
		if err := json.NewEncoder(&body).Encode(request.Body); err != nil {
			return answer, err
		}
	}
	path := strings.NewReplacer("{namespace}", url.PathEscape(request.Subject.Namespace), "{name}", url.PathEscape(request.Subject.Name)).Replace(route.Path)
	sent, err := http.NewRequestWithContext(ctx, route.Method, "http://localhost"+Root+path+"?"+request.Query.Encode(), &body)
	if err != nil {
		return answer, err
	}
	sent.Header.Set("Content-Type", "application/json")
	response, err := server.RoundTrip(sent)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		problem := &Problem{Reason: Unavailable, Message: "the dashboard answered " + response.Status}
		_ = json.NewDecoder(response.Body).Decode(problem) // The status stands in for a body that is not ours.
		return answer, problem
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("cannot read the dashboard's answer (%w); use a CLI of its release", err)
	}
	return answer, nil
}

// ReasonOf is empty for an error that is no *Problem.
func ReasonOf(err error) Reason {
	var problem *Problem
	if errors.As(err, &problem) {
		return problem.Reason
	}
	return ""
}
