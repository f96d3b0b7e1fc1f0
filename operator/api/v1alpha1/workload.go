package v1alpha1

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Workload is a pod's top-level owner, or the pod itself if it has none.
type Workload struct {
	// The owner's kind, such as Deployment.
	Kind string `json:"kind"`
	// The owner's name.
	Name string `json:"name"`
}

// WorkloadOf reads what the webhook found when it followed the pod's owners. The webhook overwrites
// that annotation at creation and refuses changes to it. Without it, the nearest owner stands in.
func WorkloadOf(pod metav1.Object) Workload {
	if kind, name, _ := strings.Cut(pod.GetAnnotations()[AnnotationWorkload], "/"); kind != "" && name != "" {
		return Workload{Kind: kind, Name: name}
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return Workload{Kind: owner.Kind, Name: owner.Name}
	}
	return Workload{Kind: "Pod", Name: pod.GetName()}
}

func (w Workload) String() string { return w.Kind + "/" + w.Name }

// ID is the workload in one word, such as deployment-detector. It names the workload to the sidecar,
// and is the name of its default policy.
func (w Workload) ID() string {
	id := strings.ToLower(w.Kind) + "-" + w.Name
	if len(validation.IsDNS1123Subdomain(id)) == 0 {
		return id
	}
	plain := strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' {
			return c
		}
		return '-'
	}, id)
	digest := sha256.Sum256([]byte(w.String()))
	return strings.TrimLeft(fmt.Sprintf("%.200s-%x", plain, digest[:8]), "-")
}

// Service is a name that pods serve and call.
//
// +kubebuilder:object:generate=false
type Service struct{ Namespace, Name string }

// ParseService reads namespace/name, or a name in the namespace home.
func ParseService(text, home string) (Service, error) {
	service := Service{Namespace: home, Name: text}
	if namespace, name, qualified := strings.Cut(text, "/"); qualified {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return Service{}, fmt.Errorf("%q does not start with a namespace; write name or namespace/name", text)
		}
		service = Service{Namespace: namespace, Name: name}
	}
	if len(validation.IsQualifiedName(service.Label())) > 0 {
		return Service{}, fmt.Errorf(`%q is not a service name; use up to 63 letters, digits, "-", "_" or ".", with a letter or digit at each end`, text)
	}
	return service, nil
}

func (s Service) String() string { return s.Namespace + "/" + s.Name }

// Label is the key of the label on the service's replicas.
func (s Service) Label() string { return LabelServePrefix + s.Name }

// ServicesOf lists the names that a pod may serve, all in its own namespace. An entry that the
// webhook would refuse grants nothing.
func ServicesOf(pod metav1.Object) []string {
	var names []string
	for _, entry := range SplitList(pod.GetAnnotations()[AnnotationServe]) {
		if service, err := ParseService(entry, pod.GetNamespace()); err == nil && service.Namespace == pod.GetNamespace() {
			names = append(names, service.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SplitList reads an annotation whose entries are separated by commas or white space.
func SplitList(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}
