package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"memlane.io/memlane/operator/api/typed"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// spec is a policy's settings as JSON would decode them.
type spec map[string]any

// policyKey is one setting. Its read turns a value as people write it into the one spelling that the
// API server takes; the server, or the sidecar, has the last word on whether it is valid.
type policyKey struct {
	path string
	// builtIn is the value that applies when no policy does.
	builtIn string
	read    func(text string) (any, error)
}

const (
	selectorKey = "selector"
	allowKey    = "allow"
)

var policyKeys = []policyKey{
	{selectorKey, "", readSelector},
	{"mode", "auto", readWord(nil)},
	{"pipelineDepth", "auto", readCount},
	{"engine", "auto", readWord(nil)},
	{"copyThreads", "auto", readCount},
	{"offloadThreshold", "auto", readSize},
	{"cacheInjection", "auto", readWord(onOff("always", "never"))},
	{"polling.strategy", "auto", readWord(nil)},
	{"polling.spinBudget", "auto", readDuration},
	{"polling.deferFraction", "auto", readFraction},
	{"delivery", "auto", readWord(nil)},
	{"memory.quota", "2Gi", readSize},
	{"memory.placement", "local", readWord(nil)},
	{"remote", "fallback", readWord(onOff("fallback", "never"))},
	{allowKey, "", readCallers},
	{"autotune.mode", "recommend", readWord(map[string]string{"false": "off", "no": "off", "disabled": "off"})},
	{"autotune.objective", "latency", readWord(nil)},
}

func findKey(path string) (policyKey, error) {
	var paths []string
	for _, key := range policyKeys {
		if key.path == path {
			return key, nil
		}
		paths = append(paths, key.path)
	}
	return policyKey{}, fmt.Errorf("a policy has no key %q%s; use one of %s", path, typed.Suggestion(path, append(policySections(), paths...)), list(paths))
}

// policySections are the keys that hold others.
func policySections() (sections []string) {
	for _, key := range policyKeys {
		if section, _, nested := strings.Cut(key.path, "."); nested {
			sections = append(sections, section)
		}
	}
	return sections
}

func (k policyKey) fields() []string { return strings.Split(k.path, ".") }

// set reads text into s. `auto` means the built-in value even where that has another name.
func (k policyKey) set(s spec, text string) error {
	if text = strings.TrimSpace(text); k.builtIn != "" && (text == "" || strings.EqualFold(text, "auto")) {
		text = k.builtIn
	}
	value, err := k.read(text)
	if err != nil {
		return fmt.Errorf("%s: %w", k.path, err)
	}
	return unstructured.SetNestedField(s, value, k.fields()...)
}

// assign applies KEY=VALUE, or KEY- to go back to the default.
func (s spec) assign(argument string) error {
	path, text, hasValue := strings.Cut(argument, "=")
	reset := false
	if !hasValue {
		if path, reset = strings.CutSuffix(path, "-"); !reset {
			return fmt.Errorf("%q is not a setting; write KEY=VALUE, or KEY- for the default", argument)
		}
	}
	key, err := findKey(path)
	switch {
	case err != nil:
		return err
	case reset:
		unstructured.RemoveNestedField(s, key.fields()...)
		return nil
	case strings.TrimSpace(text) == "":
		// An unset shell variable must not select every pod, or withdraw every caller.
		return fmt.Errorf("%s has no value; give one, or write %[1]s- for the default", path)
	}
	return key.set(s, text)
}

// show writes a key's value on one line, in the form that assign reads.
func (s spec) show(key policyKey) string {
	value, _, _ := unstructured.NestedFieldNoCopy(s, key.fields()...)
	switch number, isNumber := value.(float64); {
	case value == nil && key.builtIn == "":
		return "none"
	case value == nil:
		return key.builtIn
	case key.path == selectorKey:
		selector := convert[metav1.LabelSelector](value)
		if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
			return "{}"
		}
		return metav1.FormatLabelSelector(&selector)
	case key.path == allowKey:
		var callers []string
		for _, caller := range convert[[]v1alpha1.Caller](value) {
			callers = append(callers, strings.TrimSuffix(caller.Namespace+"/"+caller.ServiceAccount, "/"))
		}
		return cmp.Or(strings.Join(callers, ","), "none")
	case isNumber && number >= 1024 && key.path != "pipelineDepth":
		return resource.NewQuantity(int64(number), resource.BinarySI).String()
	}
	return fmt.Sprint(value)
}

// convert changes a value's type by way of JSON. What does not fit stays zero.
func convert[T any](value any) (converted T) {
	encoded, _ := json.Marshal(value)
	_ = json.Unmarshal(encoded, &converted)
	return converted
}

func completeKeys(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	var assignments []string
	for _, key := range policyKeys {
		assignments = append(assignments, key.path+"=")
	}
	return assignments, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
}

func onOff(on, off string) map[string]string {
	return map[string]string{"on": on, "true": on, "yes": on, "enabled": on, "off": off, "false": off, "no": off, "disabled": off}
}

func readWord(synonyms map[string]string) func(string) (any, error) {
	return func(text string) (any, error) {
		word := strings.ToLower(text)
		if meant, known := synonyms[word]; known {
			return meant, nil
		}
		return word, nil
	}
}

func readCount(text string) (any, error) {
	if n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64); err == nil {
		return n, nil
	}
	return text, nil
}

var sizePattern = regexp.MustCompile(`^([0-9_]+(?:\.[0-9]+)?) *(?:([kmgtKMGT])([iI]?))?([bB]?)$`)

func readSize(text string) (any, error) {
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return text, nil
	}
	number, scale, binary, bytes := strings.ReplaceAll(parts[1], "_", ""), parts[2], strings.ToLower(parts[3]), parts[4]
	unit := strings.ToUpper(scale) + binary
	switch {
	case slices.Contains([]string{"m", "g", "t"}, scale) && binary+bytes == "":
		return nil, fmt.Errorf("%s is ambiguous; write %s%si or %[2]s%[3]s", text, number, unit)
	case unit == "K":
		unit = "k"
	}
	return number + unit, nil
}

func readDuration(text string) (any, error) {
	duration, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	switch {
	case text == "auto":
		return text, nil
	case err != nil:
		return nil, fmt.Errorf("%q is not a duration with a unit, such as 50us or 2ms", text)
	case duration%time.Millisecond == 0:
		return fmt.Sprint(duration.Milliseconds(), "ms"), nil
	case duration%time.Microsecond == 0:
		return fmt.Sprint(duration.Microseconds(), "us"), nil
	}
	return fmt.Sprint(duration.Nanoseconds(), "ns"), nil
}

func readFraction(text string) (any, error) {
	if fraction, err := strconv.ParseFloat(text, 64); err == nil {
		return strconv.FormatFloat(fraction, 'f', -1, 64), nil
	}
	return strings.ReplaceAll(text, " ", ""), nil
}

func readSelector(text string) (any, error) {
	if text == "{}" {
		return map[string]any{}, nil
	}
	selector, err := metav1.ParseToLabelSelector(text)
	if err != nil {
		return nil, fmt.Errorf("%w; write it as app=detector or 'tier notin (batch)'", err)
	}
	return runtime.DefaultUnstructuredConverter.ToUnstructured(selector)
}

func readCallers(text string) (any, error) {
	callers := []any{}
	for _, entry := range v1alpha1.SplitList(text) {
		namespace, account, narrowed := strings.Cut(entry, "/")
		caller := map[string]any{"namespace": namespace}
		if narrowed {
			caller["serviceAccount"] = account
		}
		callers = append(callers, caller)
	}
	if len(callers) == 0 {
		return nil, errors.New("no caller is named; write NAMESPACE or NAMESPACE/SERVICE-ACCOUNT")
	}
	return callers, nil
}
