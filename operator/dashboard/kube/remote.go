package kube

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

// Remote is the operator's dashboard as a kubeconfig's user reaches it: through the API server's proxy,
// with a proof of who they are. It is an http.RoundTripper for the routes that read telemetry.
type Remote struct {
	// Editor has the user's own credentials.
	Editor    Editor
	transport http.RoundTripper
	service   *url.URL
	// kept is where the proof waits for the user's next command, or empty.
	kept string

	lock  sync.Mutex
	proof string
}

// Connect finds the operator, and learns who the user is.
func Connect(ctx context.Context, config *rest.Config) (*Remote, error) {
	user, err := newUserClient(config)
	if err != nil {
		return nil, err
	}
	var self authenticationv1.SelfSubjectReview
	if err := user.Create(ctx, &self); err != nil {
		return nil, err
	}
	who := self.Status.UserInfo
	r := &Remote{Editor: Editor{API: user, User: who.Username}}

	var webhooks admissionregistrationv1.MutatingWebhookConfiguration
	if err := user.Get(ctx, client.ObjectKey{Name: "memlane"}, &webhooks); err != nil {
		return nil, r.explainSignIn(err)
	} else if len(webhooks.Webhooks) == 0 || webhooks.Webhooks[0].ClientConfig.Service == nil {
		return nil, errors.New("memlane's webhook names no Service; `helm upgrade` restores it")
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	r.service = server.JoinPath("/api/v1/namespaces", webhooks.Webhooks[0].ClientConfig.Service.Namespace, "services/https:memlane-dashboard:https/proxy")
	if directory, err := os.UserCacheDir(); err == nil {
		r.kept = filepath.Join(directory, "memlane", fmt.Sprintf("proof-%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", server, who.Username, who.UID, who.Groups))))
		proof, _ := os.ReadFile(r.kept) // Without it, a new one is filed.
		r.proof = string(proof)
	}
	r.transport, err = rest.TransportFor(config)
	return r, err
}

func newUserClient(config *rest.Config) (client.Client, error) {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(v1alpha1.GroupVersion.WithKind("OffloadPolicy"), meta.RESTScopeNamespace)
	mapper.Add(authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"), meta.RESTScopeRoot)
	mapper.Add(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"), meta.RESTScopeRoot)
	mapper.Add(certificatesv1.SchemeGroupVersion.WithKind("CertificateSigningRequest"), meta.RESTScopeRoot)
	mapper.Add(admissionregistrationv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"), meta.RESTScopeRoot)
	return client.New(config, client.Options{Mapper: mapper})
}

func (r *Remote) explainSignIn(err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return dashboard.Problemf(api.Forbidden, "%s may not sign in to the dashboard; an administrator allows that with "+
			"`kubectl create clusterrolebinding NAME --clusterrole memlane-sign-in --user %[1]s`", r.Editor.User)
	case apierrors.IsNotFound(err):
		return dashboard.Problemf(api.Unavailable, "this cluster has no memlane dashboard; install the chart, with dashboard.enabled=true")
	case apierrors.IsUnauthorized(err):
		return Explain(err)
	default:
		return fmt.Errorf("cannot reach the operator: %w; `memlane check --cluster` may say why", err)
	}
}

// RoundTrip takes a GET of one of the API's paths.
func (r *Remote) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, dashboard.Problemf(api.NotFound, "there is no route %s %s; use a page of this CLI's release", request.Method, request.URL.Path)
	}
	// The first attempt may have a proof that has expired.
	var refused string
	for {
		proof, err := r.proofOtherThan(request.Context(), refused)
		if err != nil {
			return nil, r.explainSignIn(err)
		}
		response, err := r.get(request, proof)
		if err != nil {
			return nil, r.explainSignIn(err)
		} else if response.StatusCode != http.StatusUnauthorized || refused != "" {
			return response, nil
		}
		refused = proof
		response.Body.Close()
	}
}

// get fails if the answer is the API server's own and not the operator's.
func (r *Remote) get(request *http.Request, proof string) (*http.Response, error) {
	// Cleaned by itself first, so that no path leads out of the Service.
	address := r.service.JoinPath((&url.URL{Path: path.Clean("/" + request.URL.Path)}).EscapedPath())
	address.RawQuery = request.URL.RawQuery
	proxied, err := http.NewRequestWithContext(request.Context(), http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	proxied.Header.Set(proofHeader, proof)
	response, err := r.transport.RoundTrip(proxied)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	answer := *response
	answer.Body = io.NopCloser(bytes.NewReader(body))
	return &answer, err
}

func (r *Remote) proofOtherThan(ctx context.Context, refused string) (string, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.proof != "" && r.proof != refused {
		return r.proof, nil
	}
	proof, err := fileProof(ctx, r.Editor.API)
	if err != nil {
		return "", err
	}
	// Keeping it only saves the next command from filing another.
	if r.proof = proof; r.kept != "" && os.MkdirAll(filepath.Dir(r.kept), 0o700) == nil {
		_ = renameio.WriteFile(r.kept, []byte(proof), 0o600)
	}
	return proof, nil
}
