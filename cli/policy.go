package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// shownPolicy is a policy from either a cluster or a local sidecar.
type shownPolicy struct {
	name string
	spec spec
	// object is what -o json prints: the OffloadPolicy, or the sidecar's own answer.
	object any
}

// policyEdit is what `policy set` was asked to do: the file first, if any, and then the assignments.
type policyEdit struct {
	fileName       string
	file           []byte
	assignments    []string
	create, dryRun bool
}

// policyStore is where policies live.
type policyStore interface {
	list(ctx context.Context, r *report, allNamespaces bool) (object any, err error)
	get(ctx context.Context, r *report, name string) (object any, err error)
	set(ctx context.Context, name string, edit policyEdit) (before, after shownPolicy, err error)
}

func newPolicyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Show and change how workloads' calls travel",
		Long: `In a cluster, a policy is an OffloadPolicy. A local sidecar has one named "default", and one for
any workload that has been given its own, named NAMESPACE/WORKLOAD.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPolicyListCommand(), newPolicyGetCommand(), newPolicySetCommand(), newPolicyExplainCommand())
	return cmd
}

// runOnStore makes cmd call work, and print its report or, with -o json, its result.
func runOnStore(cmd *cobra.Command, work func(policyStore, *report, []string) (any, error)) *place {
	sidecar, where, output := addTargetFlags(cmd), addPlaceFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := where.choose(false)
		if err != nil {
			return err
		}
		var store policyStore = localPolicies{sidecar.client()}
		if c != nil {
			store = clusterPolicies{c}
		}
		var r report
		object, err := work(store, &r, args)
		if err != nil {
			return explainIn(c, err)
		}
		return output.write(cmd, object, &r)
	}
	return where
}

// explainIn adds the cluster's remedy to err, unless the command ran locally and c is nil.
func explainIn(c *cluster, err error) error {
	if c == nil {
		return err
	}
	return c.explain(err)
}

func newPolicyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List policies, and what each changes from the defaults", Args: cobra.NoArgs}
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "list the policies of every namespace")
	runOnStore(cmd, func(store policyStore, r *report, _ []string) (any, error) { return store.list(cmd.Context(), r, *all) })
	return cmd
}

func newPolicyGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get NAME", Short: "Show a policy's settings, and whom it governs", Args: needs("a policy's name", 1)}
	where := runOnStore(cmd, func(store policyStore, r *report, args []string) (any, error) {
		return store.get(cmd.Context(), r, args[0])
	})
	cmd.ValidArgsFunction = where.completeFirst(policyKind, cobra.NoFileCompletions)
	return cmd
}

func newPolicySetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME [KEY=VALUE | KEY-]...",
		Short: "Change a policy, for running processes too",
		Long: `KEY=VALUE changes one setting, and KEY- puts it back to its default. A file replaces them all,
but keeps the selector unless it has one.`,
		Example: `  memlane policy set deployment-detector delivery=isolated memory.quota=4Gi
  memlane policy set deployment-detector allow=ingest/loader,batch
  memlane policy set large-frames --create selector=app=camera engine=dsa
  memlane policy set default --local -f policy.yaml`,
		Args: needs("a policy's name", -1),
	}
	var edit policyEdit
	cmd.Flags().StringVarP(&edit.fileName, "file", "f", "", `a policy in YAML or JSON, or "-" for standard input`)
	cmd.Flags().BoolVar(&edit.create, "create", false, "create the OffloadPolicy if it does not exist")
	cmd.Flags().BoolVar(&edit.dryRun, "dry-run", false, "have the cluster validate the change, and store nothing")
	where := runOnStore(cmd, func(store policyStore, r *report, args []string) (_ any, err error) {
		switch edit.assignments = args[1:]; {
		case edit.fileName == "-":
			edit.file, err = io.ReadAll(cmd.InOrStdin())
		case edit.fileName != "":
			edit.file, err = os.ReadFile(edit.fileName)
		case len(edit.assignments) == 0 && !edit.create:
			err = errors.New("nothing to set; give KEY=VALUE, or a file with -f")
		}
		if err != nil {
			return nil, err
		}
		before, after, err := store.set(cmd.Context(), args[0], edit)
		if err != nil {
			return nil, edit.locate(err)
		}
		describeChange(r, before, after, edit.dryRun)
		return after.object, nil
	})
	cmd.ValidArgsFunction = where.completeFirst(policyKind, completeKeys)
	return cmd
}

// needs wants a first argument, and at most limit of them unless that is negative.
func needs(what string, limit int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || limit >= 0 && len(args) > limit {
			return fmt.Errorf("give %s; see `%s --help`", what, cmd.CommandPath())
		}
		return nil
	}
}

// applyTo gives the settings that the edit makes of current, which it leaves as it is.
func (e policyEdit) applyTo(current spec) (spec, error) {
	edited := spec{}
	if current != nil {
		edited = convert[spec](current)
	}
	if e.fileName != "" {
		file, err := parsePolicyFile(e.file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.fileName, err)
		}
		if edited = file.settings; edited[selectorKey] == nil && current[selectorKey] != nil {
			edited[selectorKey] = current[selectorKey]
		}
	}
	for _, assignment := range e.assignments {
		if err := edited.assign(assignment); err != nil {
			return nil, err
		}
	}
	return edited, nil
}

// locate adds the file's lines to a refusal from a server, which has seen only the settings.
func (e policyEdit) locate(refusal error) error {
	file, err := parsePolicyFile(e.file)
	for _, assignment := range e.assignments {
		path, _, _ := strings.Cut(assignment, "=")
		delete(file.lines, path)
	}
	if lines := file.linesIn(refusal.Error()); err == nil && len(lines) > 0 {
		return fmt.Errorf("%s: %s: %w", e.fileName, strings.Join(lines, ", "), refusal)
	}
	return refusal
}

func describeChange(r *report, before, after shownPolicy, dryRun bool) {
	var changed []policyKey
	for _, key := range policyKeys {
		if before.spec.show(key) != after.spec.show(key) {
			changed = append(changed, key)
		}
	}
	verb := "Changed"
	if before.object == nil {
		verb = "Created"
	} else if len(changed) == 0 {
		verb = "No change to"
	}
	if dryRun {
		r.row(verb + " " + after.name + " (dry run: nothing was stored)")
	} else {
		r.row(verb + " " + after.name)
	}
	for _, key := range changed {
		r.row("", key.path, before.spec.show(key)+" -> "+after.spec.show(key))
	}
}

func describeSettings(r *report, settings spec) {
	r.endParagraph()
	for _, key := range policyKeys {
		r.row(key.path, settings.show(key))
	}
	r.endParagraph()
}

// departures lists the settings that are not at their defaults.
func departures(settings spec) string {
	var set []string
	for _, key := range policyKeys {
		if value := settings.show(key); key.path != selectorKey && value != (spec{}).show(key) {
			set = append(set, key.path+"="+value)
		}
	}
	return cmp.Or(strings.Join(set, " "), "-")
}
