package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// madeUpCluster answers reads from files, for states that are hard to arrange. What depends on a real
// API server, every write included, is tested in e2e/.
type madeUpCluster struct {
	// objects are keyed by resource/namespace/name.
	objects map[string]unstructured.Unstructured
	// forbidden is a resource that may not be read.
	forbidden string
}

// replayCluster points KUBECONFIG at a cluster made of files in testdata/clusters.
func replayCluster(t *testing.T, files ...string) *madeUpCluster {
	t.Helper()
	c := &madeUpCluster{objects: map[string]unstructured.Unstructured{}}
	filler := strings.NewReplacer("NOW", time.Now().UTC().Format(time.RFC3339), "RELEASE", version)
	for _, file := range files {
		var objects []unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(filler.Replace(string(must(os.ReadFile("testdata/clusters/"+file+".yaml"))))), &objects); err != nil {
			t.Fatal(err)
		}
		for _, object := range objects {
			resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
			c.objects[path.Join(resource.Resource, object.GetNamespace(), object.GetName())] = object
		}
	}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `{current-context: lab, clusters: [{name: lab, cluster: {server: %q}}],
contexts: [{name: lab, context: {cluster: lab, namespace: vision}}]}`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", kubeconfig)
	return c
}

func (c *madeUpCluster) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	code, body := c.answer(request)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func (c *madeUpCluster) answer(request *http.Request) (int, any) {
	refuse := func(code int, reason, message string) (int, any) {
		return code, map[string]any{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}
	}
	if request.URL.Path == "/version" {
		return http.StatusOK, map[string]string{"gitVersion": "v1.34.3"}
	}
	_, rest, _ := strings.Cut(strings.Replace(request.URL.Path, "/v1alpha1/", "/v1/", 1), "/v1/")
	parts := strings.Split(rest, "/")
	resource, key, named := parts[0], rest, len(parts)%2 == 0
	if len(parts) > 2 {
		resource, key = parts[2], path.Join(slices.Concat(parts[2:3], parts[1:2], parts[3:])...)
	}
	_, installed := c.objects["offloadnodes/node1"]
	switch object, exists := c.objects[key]; {
	case resource == "selfsubjectaccessreviews":
		return http.StatusCreated, json.RawMessage(`{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "status": {"allowed": true}}`)
	case request.Method == http.MethodPost && resource == "pods":
		return http.StatusCreated, c.objects["pods/vision/detector-1"].Object
	case resource == c.forbidden:
		return refuse(http.StatusForbidden, "Forbidden", resource+" is forbidden")
	case named && !exists, strings.HasPrefix(resource, "offload") && !installed:
		return refuse(http.StatusNotFound, "NotFound", "not found")
	case named:
		return http.StatusOK, asRequested(request, object.DeepCopy().Object, "PartialObjectMetadata")
	}
	selector, items := must(labels.Parse(request.URL.Query().Get("labelSelector"))), []any{}
	for _, name := range slices.Sorted(maps.Keys(c.objects)) {
		if object := c.objects[name]; strings.HasPrefix(name, key+"/") && selector.Matches(labels.Set(object.GetLabels())) {
			items = append(items, object.Object)
		}
	}
	kind := kindOf(resource)
	return http.StatusOK, asRequested(request, map[string]any{"apiVersion": kind.GroupVersion().String(), "kind": kind.Kind + "List", "items": items}, "PartialObjectMetadataList")
}

// asRequested renames the kind for a client that asks for metadata alone.
func asRequested(request *http.Request, object map[string]any, partialKind string) any {
	if strings.Contains(request.Header.Get("Accept"), partialKind) {
		object["apiVersion"], object["kind"] = "meta.k8s.io/v1", partialKind
	}
	return object
}

func kindOf(resource string) schema.GroupVersionKind {
	kinds := slices.Concat(slices.Collect(maps.Values(knownKinds))...)
	return kinds[slices.IndexFunc(kinds, func(kind schema.GroupVersionKind) bool {
		plural, _ := meta.UnsafeGuessKindToResource(kind)
		return plural.Resource == resource
	})]
}
