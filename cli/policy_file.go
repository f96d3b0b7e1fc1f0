package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"memlane.io/memlane/operator/api/typed"
	"memlane.io/memlane/operator/api/v1alpha1"
)

// policyFile is a file's settings, and the line of each.
type policyFile struct {
	settings spec
	lines    map[string]int
}

var documentKeys = []string{"apiVersion", "kind", "metadata", "spec", "status"}

// parsePolicyFile reads the forms that the sidecar does, so that one file serves both: the keys alone,
// the keys under spec, or a whole OffloadPolicy, which may stand among other resources.
func parsePolicyFile(contents []byte) (policyFile, error) {
	file := policyFile{settings: spec{}, lines: map[string]int{}}
	root, err := onlyPolicy(contents)
	if err != nil {
		return file, err
	}
	// Decoding into a map is what finds a repeated key.
	var outline map[string]yaml.Node
	if root.Kind != yaml.MappingNode {
		return file, fmt.Errorf("line %d: expected a map of settings, such as `delivery: isolated`", root.Line)
	} else if err := root.Decode(&outline); err != nil {
		return file, oneLine(err)
	}
	for _, wanted := range []struct{ key, value string }{{"kind", policyKind.Kind}, {"apiVersion", v1alpha1.GroupVersion.String()}} {
		if given, present := outline[wanted.key]; present && given.Value != wanted.value {
			return file, fmt.Errorf("line %d: the %s is %q, and a policy's is %s", given.Line, wanted.key, given.Value, wanted.value)
		}
	}
	if wrapped := outline["spec"]; wrapped.Kind != 0 || outline["kind"].Kind != 0 || outline["apiVersion"].Kind != 0 {
		for i := 0; i < len(root.Content); i += 2 {
			if key := root.Content[i]; !slices.Contains(documentKeys, key.Value) {
				return file, fmt.Errorf("line %d: %q does not belong at the top%s; settings go under spec",
					key.Line, key.Value, typed.Suggestion(key.Value, documentKeys))
			}
		}
		root = &wrapped
	}
	return file, file.readSection(root, "")
}

func onlyPolicy(contents []byte) (*yaml.Node, error) {
	text, err := typed.Text(contents)
	if err != nil {
		return nil, err
	}
	// Text copied from a web page has spaces that YAML takes for letters.
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))))
	var only, other *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && only == nil && other == nil:
			// A pipe that failed upstream must not reset a policy.
			return nil, errors.New("there is no policy here; for the defaults, write {}")
		case errors.Is(err, io.EOF):
			// With no policy, another resource is refused for its kind.
			return cmp.Or(only, other), nil
		case err != nil:
			return nil, fmt.Errorf("%w; give only YAML or JSON, without ``` lines, indented with spaces, with # before any comment", oneLine(err))
		case isNull(document.Content[0]):
		case isOtherResource(&document):
			other = cmp.Or(other, document.Content[0])
		case only != nil:
			return nil, fmt.Errorf("line %d: a second policy starts here; give one", document.Content[0].Line)
		default:
			only = document.Content[0]
		}
	}
}

// isOtherResource goes by the group, so that a mistyped kind of ours is refused and not passed over.
func isOtherResource(document *yaml.Node) bool {
	var resource struct {
		APIVersion string `yaml:"apiVersion"`
	}
	return document.Decode(&resource) == nil && resource.APIVersion != "" && !strings.HasPrefix(resource.APIVersion, v1alpha1.Prefix)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func oneLine(err error) error {
	return errors.New(strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
}

// readSection reads a map whose keys' paths start with prefix.
func (f policyFile) readSection(section *yaml.Node, prefix string) error {
	var entries map[string]yaml.Node
	if isNull(section) {
		return nil
	} else if section.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected a map of settings, not %q", section.Line, section.Value)
	} else if err := section.Decode(&entries); err != nil {
		return oneLine(err)
	}
	for i := 0; i < len(section.Content); i += 2 {
		name, value := section.Content[i], section.Content[i+1]
		path := prefix + name.Value
		if value.Alias != nil {
			value = value.Alias
		}
		if outer, inner, dotted := strings.Cut(name.Value, "."); dotted {
			return fmt.Errorf("line %d: a file has no key %q; nest it, as `%s: {%s: ...}`", name.Line, name.Value, outer, inner)
		} else if slices.Contains(policySections(), path) {
			if err := f.readSection(value, path+"."); err != nil {
				return err
			}
		} else if err := f.readValue(path, value); err != nil {
			return fmt.Errorf("line %d: %w", name.Line, err)
		} else {
			f.lines[path] = name.Line
		}
	}
	return nil
}

func (f policyFile) readValue(path string, value *yaml.Node) error {
	key, err := findKey(path)
	switch {
	case err != nil, isNull(value):
		return err
	case path == selectorKey, path == allowKey:
		f.settings[path], err = asText(value)
		return err
	case value.Kind != yaml.ScalarNode:
		return fmt.Errorf("%s takes a single value", path)
	}
	return key.set(f.settings, value.Value)
}

// linesIn lists the lines of the settings that a refusal from the sidecar or the API server names.
func (f policyFile) linesIn(refusal string) (lines []string) {
	for _, path := range slices.Sorted(maps.Keys(f.lines)) {
		if regexp.MustCompile(`(^|: |\. |"spec\.)` + regexp.QuoteMeta(path) + `[:.\[]`).MatchString(refusal) {
			lines = append(lines, fmt.Sprintf("line %d", f.lines[path]))
		}
	}
	return lines
}

// asText keeps each scalar as it was written: a label may be 1.10, and a namespace 2024. A blank one
// stays blank and is refused later, where a null would be dropped and so widen what it was to narrow.
func asText(node *yaml.Node) (any, error) {
	switch {
	case node.Kind == yaml.AliasNode:
		return nil, errors.New("an alias cannot stand here; write the value out")
	case node.Kind == yaml.ScalarNode && isNull(node):
		return "", nil
	case node.Kind == yaml.ScalarNode:
		return strings.TrimSpace(node.Value), nil
	}
	items := make([]any, len(node.Content))
	for i, child := range node.Content {
		var err error
		if items[i], err = asText(child); err != nil {
			return nil, err
		}
	}
	if node.Kind == yaml.SequenceNode {
		return items, nil
	}
	entries := map[string]any{}
	for i := 0; i < len(items); i += 2 {
		key := node.Content[i].Value
		if _, repeated := entries[key]; repeated {
			return nil, fmt.Errorf("%q is given twice", key)
		}
		entries[key] = items[i+1]
	}
	return entries, nil
}
