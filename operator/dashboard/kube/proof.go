package kube

// The API server's proxy does not tell a Service who is calling, and a client certificate cannot be
// passed on. But the API server writes the requester into each CertificateSigningRequest, where nobody
// can change it. So the CLI files a request whose subject is the digest of a secret, and shows the
// operator the request's name and the secret. Nothing is ever signed, and the user's own credential
// goes only to the API server.

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

const (
	proofHeader = "Memlane-Proof"
	proofSigner = v1alpha1.Prefix + "dashboard"
	proofLife   = time.Hour
)

func subjectFor(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// fileProof returns what shows, for proofLife, that its holder is the client's user.
func fileProof(ctx context.Context, user client.Writer) (string, error) {
	secret := rand.Text()
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", err
	}
	encoded, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: subjectFor(secret)}}, key)
	if err != nil {
		return "", err
	}
	request := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "memlane-dashboard-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: proofSigner, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature},
			Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: encoded}),
		},
	}
	err = user.Create(ctx, request)
	return request.Name + ":" + secret, err
}

// checkProof is nil for a proof that shows nothing.
func checkProof(ctx context.Context, operator client.Reader, proof string) (*authenticationv1.UserInfo, error) {
	name, secret, _ := strings.Cut(proof, ":")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, nil
	}
	var request certificatesv1.CertificateSigningRequest
	if err := operator.Get(ctx, client.ObjectKey{Name: name}, &request); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	spec := request.Spec
	if spec.SignerName != proofSigner || time.Since(request.CreationTimestamp.Time) > proofLife || subjectOf(spec.Request) != subjectFor(secret) {
		return nil, nil
	}
	user := &authenticationv1.UserInfo{Username: spec.Username, UID: spec.UID, Groups: spec.Groups, Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range spec.Extra {
		user.Extra[key] = authenticationv1.ExtraValue(values)
	}
	return user, nil
}

// subjectOf is empty for a request that cannot be read.
func subjectOf(text []byte) string {
	if block, _ := pem.Decode(text); block != nil {
		if request, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
			return request.Subject.CommonName
		}
	}
	return ""
}
