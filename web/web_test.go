package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
)

func TestPagesAreServedUnderAStrictPolicy(t *testing.T) {
	built := pages{fstest.MapFS{
		builtPage:                     {Data: []byte("<!doctype html>the page")},
		"static/dist/assets/a1.js":    {Data: []byte("script")},
		"static/dist/assets/a2.woff2": {Data: []byte("font")},
	}}
	unbuilt := pages{fstest.MapFS{}}
	for _, test := range []struct {
		pages                    pages
		method, path             string
		status                   int
		body, contentType, cache string
	}{
		{built, "GET", "/", 200, "the page", "text/html", "no-cache"},
		{built, "GET", "/assets/a1.js", 200, "script", "javascript", "immutable"},
		{built, "GET", "/assets/a2.woff2", 200, "font", "font/woff2", "immutable"},
		{built, "GET", "/assets/", 404, "not found", "text/plain", ""},
		{built, "GET", "/assets/old.js", 404, "not found", "text/plain", ""},
		{built, "GET", "/assets/../index.html", 404, "not found", "text/plain", ""},
		{built, "GET", "/api/v1/mistyped", 404, "not found", "text/plain", ""},
		{built, "POST", "/", 405, "only be read", "text/plain", ""},
		{unbuilt, "GET", "/", 200, "make build", "text/html", "no-cache"},
	} {
		reply := httptest.NewRecorder()
		test.pages.ServeHTTP(reply, httptest.NewRequest(test.method, test.path, http.NoBody))
		header := reply.Header()
		if reply.Code != test.status || !strings.Contains(reply.Body.String(), test.body) ||
			!strings.Contains(header.Get("Content-Type"), test.contentType) ||
			!strings.Contains(header.Get("Cache-Control"), test.cache) ||
			!strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s %s gave %d %q with %v", test.method, test.path, reply.Code, reply.Body, header)
		}
	}
}
