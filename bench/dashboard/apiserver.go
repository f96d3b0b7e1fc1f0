package dashboard

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	system      = "memlane-system"
	viewerToken = "viewer"
	webhookPath = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/memlane"
)

// served are the resources that the operator uses, by group and version.
var served = map[string][]metav1.APIResource{
	"v1": {
		{Name: "pods", Kind: "Pod", Namespaced: true}, {Name: "nodes", Kind: "Node"},
		{Name: "secrets", Kind: "Secret", Namespaced: true}, {Name: "events", Kind: "Event", Namespaced: true},
	},
	"memlane.io/v1alpha1":             {{Name: "offloadpolicies", Kind: "OffloadPolicy", Namespaced: true}, {Name: "offloadnodes", Kind: "OffloadNode"}},
	"admissionregistration.k8s.io/v1": {{Name: "mutatingwebhookconfigurations", Kind: "MutatingWebhookConfiguration"}},
	"authentication.k8s.io/v1":        {{Name: "tokenreviews", Kind: "TokenReview"}},
	"authorization.k8s.io/v1":         {{Name: "subjectaccessreviews", Kind: "SubjectAccessReview"}},
}

// apiServer stands in for Kubernetes. It gives the operator a world that never changes, takes a node's
// name for its token, and lets one viewer see everything.
type apiServer struct {
	// objects are answers by their paths.
	objects sync.Map
}

func newAPIServer(w *world) *apiServer {
	s := &apiServer{}
	list := func(path, apiVersion, kind string, items any) {
		s.objects.Store(path, map[string]any{"apiVersion": apiVersion, "kind": kind + "List", "metadata": metav1.ListMeta{ResourceVersion: "1"}, "items": items})
	}
	var nodes []metav1.PartialObjectMetadata
	for _, node := range w.nodes {
		nodes = append(nodes, metav1.PartialObjectMetadata{ObjectMeta: node.ObjectMeta})
		s.objects.Store("/api/v1/nodes/"+node.Name, &corev1.Node{ObjectMeta: node.ObjectMeta})
	}
	list("/api/v1/pods", "meta.k8s.io/v1", "PartialObjectMetadata", w.pods)
	list("/api/v1/nodes", "meta.k8s.io/v1", "PartialObjectMetadata", nodes)
	list("/apis/memlane.io/v1alpha1/offloadpolicies", "memlane.io/v1alpha1", "OffloadPolicy", w.policies)
	list("/apis/memlane.io/v1alpha1/offloadnodes", "memlane.io/v1alpha1", "OffloadNode", w.nodes)
	for i := range w.policies {
		s.objects.Store("/apis/memlane.io/v1alpha1/namespaces/"+w.policies[i].Namespace+"/offloadpolicies/"+w.policies[i].Name, &w.policies[i])
	}
	s.objects.Store("/api/v1/namespaces/"+system+"/secrets/memlane-webhook", &corev1.Secret{ObjectMeta: metadata(system, "memlane-webhook")})
	s.objects.Store("/apis/coordination.k8s.io/v1/namespaces/"+system+"/leases/memlane-operator", &coordinationv1.Lease{ObjectMeta: metadata(system, "memlane-operator")})
	s.objects.Store(webhookPath, &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metadata("", "memlane"), Webhooks: []admissionregistrationv1.MutatingWebhook{{}},
	})

	var groups metav1.APIGroupList
	for groupVersion, resources := range served {
		path := "/api/" + groupVersion
		if parsed, _ := schema.ParseGroupVersion(groupVersion); parsed.Group != "" {
			path = "/apis/" + groupVersion
			groups.Groups = append(groups.Groups, metav1.APIGroup{Name: parsed.Group, Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: groupVersion, Version: parsed.Version}}})
		}
		s.objects.Store(path, metav1.APIResourceList{GroupVersion: groupVersion, APIResources: resources})
	}
	s.objects.Store("/api", metav1.APIVersions{Versions: []string{"v1"}})
	s.objects.Store("/apis", groups)
	return s
}

// certificates are those that the operator has published, in PEM.
func (s *apiServer) certificates() []byte {
	configuration, _ := s.objects.Load(webhookPath)
	return configuration.(*admissionregistrationv1.MutatingWebhookConfiguration).Webhooks[0].ClientConfig.CABundle
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	answer, found := s.objects.Load(strings.TrimSuffix(r.URL.Path, "/status"))
	switch {
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	case r.Method == http.MethodPut, r.Method == http.MethodPost:
		answer = s.write(r)
	case !found:
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // It fails only if the operator has gone, which the benchmark reports.
}

func (s *apiServer) write(r *http.Request) any {
	body, _ := io.ReadAll(r.Body)
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return json.RawMessage(body) // One of memlane's own kinds.
	}
	switch review := object.(type) {
	case *authenticationv1.TokenReview:
		user := authenticationv1.UserInfo{Username: viewerToken}
		if token := review.Spec.Token; token != viewerToken {
			user.Username = "system:serviceaccount:" + system + ":memlane-node"
			user.Extra = map[string]authenticationv1.ExtraValue{"authentication.kubernetes.io/node-name": {token}}
		}
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: user, Audiences: slices.Clone(review.Spec.Audiences)}
	case *authorizationv1.SubjectAccessReview:
		review.Status.Allowed = review.Spec.User == viewerToken
	default:
		if r.Method == http.MethodPut {
			s.objects.Store(r.URL.Path, object)
		}
	}
	return object
}
