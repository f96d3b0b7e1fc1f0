package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
	"memlane.io/memlane/operator/dashboard"
	"memlane.io/memlane/operator/dashboard/api"
)

const (
	// answerLife is how long a withdrawn token or right still serves for reading.
	answerLife = 10 * time.Second
	// A viewer of few namespaces among many is refused in each, so those answers last longer, the more there are.
	refusalLifePerNamespace = 100 * time.Millisecond
	reviewsAtOnce           = 16
)

// Viewers asks the API server who makes each request, and what they may do.
type Viewers struct {
	api       client.Client
	config    *rest.Config
	users     memo[*authenticationv1.UserInfo]
	decisions memo[bool]
}

// NewViewers takes the operator's own client, which must not be a cache, and its configuration.
func NewViewers(api client.Client, config *rest.Config) *Viewers {
	return &Viewers{api, rest.AnonymousClientConfig(config), newMemo[*authenticationv1.UserInfo](1024, 50), newMemo[bool](65536, 500)}
}

// Authenticate takes a bearer token that the API server accepts, or the CLI's proof.
func (v *Viewers) Authenticate(r *http.Request) (dashboard.Viewer, error) {
	ctx, proof := r.Context(), r.Header.Get(proofHeader)
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isBearer || proof != "" {
		token = ""
	}
	if token == "" && proof == "" {
		return nil, dashboard.Problemf(api.Unauthorized, "sign in with a Kubernetes token, or open the dashboard with `memlane dashboard`")
	}
	user, err := v.users.get(ctx, token+"\n"+proof, func() (user *authenticationv1.UserInfo, _ time.Duration, err error) {
		if proof != "" {
			user, err = checkProof(ctx, v.api, proof)
		} else {
			user, err = reviewToken(ctx, v.api, token)
		}
		return user, answerLife, err
	})
	if err != nil {
		return nil, err
	} else if user == nil || user.Username == "system:anonymous" {
		return nil, dashboard.Problemf(api.Unauthorized, "the cluster does not accept these credentials, or they have expired; sign in again")
	}
	return viewer{v, user, token}, nil
}

type viewer struct {
	*Viewers
	user *authenticationv1.UserInfo
	// token is empty for one who came with a proof.
	token string
}

func (v viewer) Name() string { return v.user.Username }

func (v viewer) Editor() (dashboard.Editor, error) {
	if v.token == "" {
		return nil, dashboard.Problemf(api.Forbidden, "a proof is only for reading telemetry; the CLI reads and writes a policy at the API server")
	}
	config := rest.CopyConfig(v.config)
	config.BearerToken = v.token
	own, err := client.New(config, client.Options{Scheme: v.api.Scheme(), Mapper: v.api.RESTMapper()})
	return Editor{API: own, User: v.Name()}, err
}

func (v viewer) Where(ctx context.Context, right dashboard.Right, namespaces ...string) (map[string]bool, error) {
	var lock sync.Mutex
	allowed, refusalLife := map[string]bool{}, max(answerLife, time.Duration(len(namespaces))*refusalLifePerNamespace)
	who := fmt.Sprintf("%q %q %q %q %d", v.user.Username, v.user.UID, v.user.Groups, v.user.Extra, right)
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(reviewsAtOnce)
	for _, namespace := range namespaces {
		reviews.Go(func() error {
			may, err := v.decisions.get(ctx, who+" "+namespace, func() (bool, time.Duration, error) {
				may, err := v.review(ctx, attributesOf(right, namespace))
				if may {
					return true, answerLife, err
				}
				return false, refusalLife, err
			})
			if may && err == nil {
				lock.Lock()
				defer lock.Unlock()
				allowed[namespace] = true
			}
			return err
		})
	}
	return allowed, reviews.Wait()
}

func (v viewer) review(ctx context.Context, attributes *authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: v.user.Username, UID: v.user.UID, Groups: v.user.Groups, Extra: map[string]authorizationv1.ExtraValue{}, ResourceAttributes: attributes,
	}}
	for key, values := range v.user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	err := v.api.Create(ctx, review)
	return review.Status.Allowed, err
}

func attributesOf(right dashboard.Right, namespace string) *authorizationv1.ResourceAttributes {
	attributes := &authorizationv1.ResourceAttributes{Group: v1alpha1.GroupVersion.Group, Resource: "offloadpolicies", Verb: "list", Namespace: namespace}
	switch right {
	case dashboard.EditPolicies:
		attributes.Verb = "update"
	case dashboard.SeeNodes:
		attributes.Resource = "offloadnodes"
	case dashboard.SeeBenchmarks:
		attributes.Resource = "benchmarkruns"
	}
	return attributes
}
