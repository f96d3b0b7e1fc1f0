package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (p *place) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	raw, _ := p.config().RawConfig() // A shell has nowhere to show an error.
	return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (p *place) completeNames(kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		var objects metav1.PartialObjectMetadataList
		objects.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if c, err := p.connect(); err == nil {
			_ = c.api.List(ctx, &objects, client.InNamespace(c.namespace))
		}
		var names []string
		for _, object := range objects.Items {
			names = append(names, object.Name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFirst completes a command's first argument with names of a kind, and the rest with later.
func (p *place) completeFirst(kind schema.GroupVersionKind, later cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return later(cmd, args, typed)
		}
		if isCluster, _ := p.isCluster(kind == podKind); !isCluster {
			return []string{defaultPolicyName}, cobra.ShellCompDirectiveNoFileComp
		}
		return p.completeNames(kind)(cmd, args, typed)
	}
}
