package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// clusterPolicies are a cluster's OffloadPolicies.
type clusterPolicies struct{ *cluster }

func (c clusterPolicies) list(ctx context.Context, r *report, allNamespaces bool) (any, error) {
	namespace, scope := c.namespace, "the namespace "+c.namespace
	if allNamespaces {
		namespace, scope = metav1.NamespaceAll, "any namespace"
	}
	policies, err := c.policies(ctx, client.InNamespace(namespace))
	if len(policies) == 0 {
		r.row(fmt.Sprintf("There is no policy in %s of the cluster %s.", scope, c.context))
	} else {
		r.row("NAMESPACE", "NAME", "SELECTOR", "PODS", "SETTINGS")
	}
	var problems []checkResult
	for i := range policies {
		policy := &policies[i]
		policy.SetGroupVersionKind(policyKind)
		policy.ManagedFields = nil
		settings := convert[spec](policy.Spec)
		r.row(policy.Namespace, policy.Name, settings.show(policyKey{path: selectorKey}), policy.Status.Pods, departures(settings))
		problems = append(problems, policyProblems(policy)...)
	}
	describeProblems(r, problems)
	return map[string]any{"items": append([]v1alpha1.OffloadPolicy{}, policies...)}, err
}

// read keeps the fields that a newer release adds, which an update would otherwise remove.
func (c clusterPolicies) read(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	policy := &unstructured.Unstructured{}
	policy.SetGroupVersionKind(policyKind)
	policy.SetNamespace(c.namespace)
	policy.SetName(name)
	if strings.Contains(name, "/") {
		return nil, fmt.Errorf("%q is not the name of an OffloadPolicy; give its namespace with -n", name)
	}
	err := c.api.Get(ctx, client.ObjectKeyFromObject(policy), policy)
	policy.SetManagedFields(nil)
	return policy, err
}

// missing tells a mistyped name from a cluster without memlane.
func (c clusterPolicies) missing(ctx context.Context, name, otherRemedy string) error {
	policies, err := c.policies(ctx, client.InNamespace(c.namespace))
	if err != nil {
		return err
	}
	remedy := "give its namespace with -n"
	if len(policies) > 0 {
		var names []string
		for _, policy := range policies {
			names = append(names, policy.Name)
		}
		remedy = "use one of " + few(names)
	}
	return fmt.Errorf("there is no policy %s in the namespace %s; %s%s", name, c.namespace, remedy, otherRemedy)
}

func (c clusterPolicies) get(ctx context.Context, r *report, name string) (any, error) {
	object, err := c.read(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, c.missing(ctx, name, "")
	} else if err != nil {
		return nil, err
	}
	policy := convert[v1alpha1.OffloadPolicy](object)
	r.row("Policy", c.namespace+"/"+name+" in the cluster "+c.context)
	describeSettings(r, convert[spec](policy.Spec))
	if len(policy.Status.Workloads) == 0 {
		r.row("It is for no pod that uses memlane.")
	} else {
		r.row("WORKLOAD", "PODS", "REASON", "OVERRIDDEN BY")
	}
	for _, workload := range policy.Status.Workloads {
		r.row(workload.Workload, workload.Pods, list(strings.Fields(string(workload.Reason))), list(workload.OverriddenBy))
	}
	describeProblems(r, policyProblems(&policy))
	return object, nil
}

func (c clusterPolicies) set(ctx context.Context, name string, edit policyEdit) (before, after shownPolicy, err error) {
	api := client.WithFieldValidation(client.WithFieldOwner(c.api, fieldManager), metav1.FieldValidationStrict)
	if edit.dryRun {
		api = client.NewDryRunClient(api)
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		policy, err := c.read(ctx, name)
		exists := err == nil
		switch {
		case exists:
			before = shownPolicy{spec: convert[spec](policy.Object["spec"]), object: policy}
		case !apierrors.IsNotFound(err):
			return err
		case !edit.create:
			return c.missing(ctx, name, ", or add --create")
		}
		edited, err := edit.applyTo(before.spec)
		if err != nil {
			return err
		}
		if policy.Object["spec"] = map[string]any(edited); exists {
			err = api.Update(ctx, policy)
		} else {
			err = api.Create(ctx, policy)
		}
		policy.SetManagedFields(nil)
		after = shownPolicy{name: c.namespace + "/" + name + " in the cluster " + c.context, spec: convert[spec](policy.Object["spec"]), object: policy}
		return err
	})
	return before, after, tidyRefusal(err)
}

// tidyRefusal keeps the causes that name a field, and drops the API server's notes about itself.
func tidyRefusal(err error) error {
	var refusal *apierrors.StatusError
	if !apierrors.IsInvalid(err) || !errors.As(err, &refusal) || refusal.ErrStatus.Details == nil {
		return err
	}
	var causes []string
	for _, cause := range refusal.ErrStatus.Details.Causes {
		if path, inSpec := strings.CutPrefix(cause.Field, "spec."); inSpec {
			causes = append(causes, path+": "+cause.Message)
		}
	}
	if len(causes) == 0 {
		return err
	}
	return errors.New("nothing was changed: " + strings.Join(causes, ". "))
}
