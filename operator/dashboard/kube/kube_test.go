package kube

import (
	"context"
	"errors"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/telemetry"
)

// apiServer gives the answers that the cluster tests cannot get from a real one.
type apiServer struct {
	client.Client
	filed   certificatesv1.CertificateSigningRequest
	review  authenticationv1.TokenReviewStatus
	outage  error
	reviews int
}

func (s *apiServer) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	switch object := object.(type) {
	case *certificatesv1.CertificateSigningRequest:
		object.Name, object.CreationTimestamp, object.Spec.Username = "filed", metav1.Now(), "someone"
		s.filed = *object
	case *authenticationv1.TokenReview:
		object.Status = s.review
		s.reviews++
	}
	return s.outage
}

func (s *apiServer) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	s.filed.DeepCopyInto(object.(*certificatesv1.CertificateSigningRequest))
	return nil
}

func TestAProofHoldsForAnHourAndOnlyForItsSigner(t *testing.T) {
	for name, change := range map[string]func(*certificatesv1.CertificateSigningRequest){
		"": func(*certificatesv1.CertificateSigningRequest) {},
		"an old request": func(r *certificatesv1.CertificateSigningRequest) {
			r.CreationTimestamp.Time = time.Now().Add(-61 * time.Minute)
		},
		"another signer's": func(r *certificatesv1.CertificateSigningRequest) {
			r.Spec.SignerName = certificatesv1.KubeletServingSignerName
		},
		"an unreadable one": func(r *certificatesv1.CertificateSigningRequest) { r.Spec.Request = nil },
	} {
		var cluster apiServer
		proof, errFiling := fileProof(t.Context(), &cluster)
		change(&cluster.filed)
		user, err := checkProof(t.Context(), &cluster, proof)
		if err := errors.Join(errFiling, err); err != nil || (user != nil && user.Username == "someone") != (name == "") {
			t.Errorf("%q gave %v, %v", name, user, err)
		}
	}
}

func TestANodesTokenIsReviewedOnceButAnOutageIsNotRemembered(t *testing.T) {
	cluster := apiServer{outage: errors.New("down"), review: authenticationv1.TokenReviewStatus{
		Authenticated: true, Audiences: []string{telemetry.Audience},
		User: authenticationv1.UserInfo{Username: "agent", Extra: map[string]authenticationv1.ExtraValue{nodeNameKey: {"node1"}}},
	}}
	nodeOf := NodeTokens(&cluster, "agent")
	if _, err := nodeOf(t.Context(), "token"); !errors.Is(err, cluster.outage) {
		t.Errorf("in an outage: %v", err)
	}
	cluster.outage = nil
	for range 3 {
		if node, err := nodeOf(t.Context(), "token"); node != "node1" || cluster.reviews != 2 {
			t.Errorf("%q, %v, after %d reviews", node, err, cluster.reviews)
		}
	}
	cluster.review.Audiences = nil
	if _, err := nodeOf(t.Context(), "another"); !errors.Is(err, telemetry.ErrBadToken) {
		t.Errorf("from an authenticator that ignores audiences: %v", err)
	}
}
