package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"memlane.io/memlane/operator/api/statefile"
	"memlane.io/memlane/operator/dashboard/api"
)

const fileVersion = 1

// PolicyFile keeps a sidecar's policies from one `memlane up` to the next.
type PolicyFile struct {
	path    string
	entries map[api.Ref]entry
	// seen is what the sidecar last had. Only a change from that is stored, so a default that came
	// from --policy does not outlive that flag.
	seen    map[api.Ref]api.PolicySpec
	unsaved bool
}

type entry struct {
	api.Ref
	Spec      api.PolicySpec `json:"spec"`
	Revisions []api.Revision `json:"revisions,omitempty"`
}

// LoadPolicyFile takes a missing file for an empty one. With no path, nothing is kept.
func LoadPolicyFile(path string) (*PolicyFile, error) {
	file := &PolicyFile{path: path, entries: map[api.Ref]entry{}}
	var entries []entry
	if err := statefile.Load(path, fileVersion, &entries); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the stored policies: %w; move the file away, or name another with --policy-store", err)
	}
	for _, entry := range entries {
		file.entries[entry.Ref] = entry
	}
	return file, nil
}

func (f *PolicyFile) save() error {
	if f.path == "" {
		return nil
	}
	err := statefile.Save(f.path, fileVersion, slices.SortedFunc(maps.Values(f.entries), func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}))
	if f.unsaved = err != nil; f.unsaved {
		return fmt.Errorf("cannot store the policies: %w; name another file with --policy-store", err)
	}
	return nil
}

// Restore gives the sidecar the stored policies, and says how many. keepDefault leaves it the default one that it has.
func (n *Node) Restore(ctx context.Context, keepDefault bool) (restored int, err error) {
	n.editing.Lock()
	defer n.editing.Unlock()
	for name, entry := range n.file.entries {
		if keepDefault && name == DefaultPolicy {
			continue
		}
		if _, err := n.put(ctx, name, entry.Spec, false); err != nil {
			return restored, fmt.Errorf("cannot restore the policy %s/%s: %w; correct it in %s", name.Namespace, name.Name, err, n.file.path)
		}
		restored++
	}
	n.file.seen, err = n.specs(ctx)
	return restored, err
}

// keepPolicies also stores what `memlane policy set` tells the sidecar.
func (n *Node) keepPolicies(ctx context.Context, complain func(error)) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		n.editing.Lock()
		defer n.editing.Unlock()
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		// Following the telemetry already complains of a sidecar that does not answer.
		if specs, err := n.specs(ctx); err == nil {
			if err := n.file.follow(specs); err != nil {
				complain(err)
			}
		}
	}, 500*time.Millisecond)
}

func (f *PolicyFile) follow(specs map[api.Ref]api.PolicySpec) error {
	if reflect.DeepEqual(specs, f.seen) && !f.unsaved {
		return nil
	}
	maps.DeleteFunc(f.entries, func(name api.Ref, _ entry) bool { return specs[name] == nil })
	for name, spec := range specs {
		if !reflect.DeepEqual(spec, f.seen[name]) {
			f.entries[name] = entry{Ref: name, Spec: spec, Revisions: f.entries[name].Revisions}
		}
	}
	f.seen = specs
	return f.save()
}
