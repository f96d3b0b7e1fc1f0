package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"memlane.io/memlane/operator/api/v1alpha1"
)

// parsePolicyFile reads the forms that the sidecar does, so that one file serves both: the keys alone,
// the keys under spec, or a whole OffloadPolicy.
func parsePolicyFile(file []byte) (spec, error) {
	root, err := onlyDocument(file)
	if err != nil {
		return nil, err
	}
	// Decoding into a map is what finds a repeated key.
	var outline map[string]yaml.Node
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected a map of settings, such as `delivery: isolated`", root.Line)
	} else if err := root.Decode(&outline); err != nil {
		return nil, oneLine(err)
	}
	for _, wanted := range []struct{ key, value string }{{"kind", policyKind.Kind}, {"apiVersion", v1alpha1.GroupVersion.String()}} {
		if given, present := outline[wanted.key]; present && given.Value != wanted.value {
			return nil, fmt.Errorf("line %d: the %s is %q, and a policy's is %s", given.Line, wanted.key, given.Value, wanted.value)
		}
	}
	settings := spec{}
	if wrapped := outline["spec"]; wrapped.Kind != 0 || outline["kind"].Kind != 0 {
		for i := 0; i < len(root.Content); i += 2 {
			if key := root.Content[i]; !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status"}, key.Value) {
				return nil, fmt.Errorf("line %d: %q does not belong at the top; settings go under spec", key.Line, key.Value)
			}
		}
		root = &wrapped
	}
	return settings, settings.readSection(root, "")
}

func onlyDocument(file []byte) (*yaml.Node, error) {
	// The mark also tells the UTF-16 that PowerShell writes.
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	if err != nil {
		return nil, err
	}
	// Text copied from a web page has spaces that YAML takes for letters.
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))))
	var only *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && only == nil:
			// A pipe that failed upstream must not reset a policy.
			return nil, errors.New("there is no policy here; for the defaults, write {}")
		case errors.Is(err, io.EOF):
			return only, nil
		case err != nil:
			return nil, fmt.Errorf("%w; give only YAML or JSON, without ``` lines, indented with spaces, with # before any comment", oneLine(err))
		case isNull(document.Content[0]):
		case only != nil:
			return nil, errors.New("there are several YAML documents here; give one policy")
		default:
			only = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func oneLine(err error) error {
	return errors.New(strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
}

// readSection reads a map whose keys' paths start with prefix.
func (s spec) readSection(section *yaml.Node, prefix string) error {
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
		if slices.ContainsFunc(policyKeys, func(key policyKey) bool { return strings.HasPrefix(key.path, path+".") }) {
			if err := s.readSection(value, path+"."); err != nil {
				return err
			}
		} else if err := s.readValue(path, value); err != nil {
			return fmt.Errorf("line %d: %w", name.Line, err)
		}
	}
	return nil
}

func (s spec) readValue(path string, value *yaml.Node) error {
	key, err := findKey(path)
	switch {
	case err != nil, isNull(value):
		return err
	case path == selectorKey, path == allowKey:
		s[path], err = asText(value)
		return err
	case value.Kind != yaml.ScalarNode:
		return fmt.Errorf("%s takes a single value", path)
	}
	return key.set(s, value.Value)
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
