package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"memlane.io/memlane/operator/dashboard/api"
)

// Loopback is a port of this machine that only the holder of a secret can use the API through.
type Loopback struct {
	net.Listener
	secret string
}

// ListenOnLoopback takes any free port for 0.
func ListenOnLoopback(port uint16) (*Loopback, error) {
	listener, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", port))
	return &Loopback{listener, rand.Text()}, err
}

// URL opens the dashboard. A browser sends its fragment nowhere.
func (l *Loopback) URL() string { return fmt.Sprintf("http://%s/#token=%s", l.Addr(), l.secret) }

// Guard keeps out other users of the machine, who lack the secret, and other web pages. The secret is
// in a header and not in a cookie, which a browser would give to every port.
func (l *Loopback) Guard(routes, page http.Handler) http.Handler {
	site := WithPage(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host {
			Fail(w, Problemf(api.Forbidden, "a page of %s may not use this dashboard; open the address that memlane printed", origin))
		} else if subtle.ConstantTimeCompare([]byte(token), []byte(l.secret)) != 1 {
			Fail(w, Problemf(api.Unauthorized, "this dashboard needs its token; open the whole address that memlane printed when it started"))
		} else {
			r.Header.Del("Authorization")
			routes.ServeHTTP(w, r)
		}
	}), page)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any other name may be a site's own, pointed at this machine. Any port may be an SSH tunnel's.
		if host := (&url.URL{Host: r.Host}).Hostname(); !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, host) {
			Fail(w, Problemf(api.Forbidden, "this dashboard does not answer as %s; open it as 127.0.0.1 or localhost", host))
			return
		}
		site.ServeHTTP(w, r)
	})
}
