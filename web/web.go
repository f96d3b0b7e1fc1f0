// Package web serves the dashboard's pages, which `make web` builds into static/dist.
package web

import (
	"bytes"
	"embed"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
	"time"
)

// static always holds unbuilt.html, so that the package compiles without Node.js.
//
//go:embed static
var static embed.FS

const (
	builtPage   = "static/dist/index.html"
	unbuiltPage = "static/unbuilt.html"

	// The pages need nothing inline, nothing from another origin, and no markup made from strings.
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; " +
		"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// Handler serves the page at / and its files under /assets/. They hold no data, and refer to each other
// and to the API by relative URLs, so they also work behind a prefix that ends in a slash.
func Handler() http.Handler {
	return pages{static}
}

type pages struct{ files fs.FS }

func (p pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard's pages can only be read", http.StatusMethodNotAllowed)
		return
	}

	switch {
	case r.URL.Path == "/":
		page, err := fs.ReadFile(p.files, builtPage)
		if err != nil {
			page, _ = static.ReadFile(unbuiltPage)
		}
		header.Set("Cache-Control", "no-cache")
		http.ServeContent(w, r, "index.html", time.Time{}, bytes.NewReader(page))
	case strings.HasPrefix(r.URL.Path, "/assets/"):
		content, err := fs.ReadFile(p.files, path.Dir(builtPage)+r.URL.Path)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		// An asset's name holds a hash of its content.
		header.Set("Cache-Control", "max-age=31536000, immutable")
		header.Set("Content-Type", contentType(r.URL.Path))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	default:
		http.NotFound(w, r)
	}
}

func contentType(name string) string {
	// Go's own table lacks fonts, and an image has no /etc/mime.types.
	if path.Ext(name) == ".woff2" {
		return "font/woff2"
	}
	return mime.TypeByExtension(path.Ext(name))
}
