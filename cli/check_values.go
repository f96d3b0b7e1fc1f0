package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"memlane.io/memlane/charts"
	"memlane.io/memlane/operator/api/typed"
)

// valuesSchema is the part of the chart's schema whose mistakes have a line. Helm checks the rest.
type valuesSchema struct {
	Ref                  string `json:"$ref"`
	AllOf                []valuesSchema
	Type                 any
	Enum, Required       []string
	Properties           map[string]valuesSchema
	AdditionalProperties json.RawMessage
	Items                *valuesSchema
	Definitions          map[string]valuesSchema
}

// valuesCheck finds what Helm reports without a line, or passes over.
type valuesCheck struct {
	chart    valuesSchema
	mistakes []checkResult
}

func checkValuesFiles(paths []string) (results []checkResult) {
	for _, path := range paths {
		var c valuesCheck
		if err := c.read(path); err != nil {
			c.mistakes = append(c.mistakes, foundIn(failed, err.Error())...)
		}
		for _, result := range orPassed(c.mistakes, "every key is known, and has a value of its type") {
			result.Name, result.Detail = "values", path+": "+result.Detail
			results = append(results, result)
		}
	}
	return results
}

func (c *valuesCheck) read(path string) error {
	text, err := typed.ReadFile(path)
	if err := errors.Join(err, json.Unmarshal(charts.ValuesSchema, &c.chart)); err != nil {
		return err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w; give only YAML, without ``` lines, indented with plain spaces", oneLine(err))
		}
		c.value("", document.Content[0], c.chart)
	}
}

func (c *valuesCheck) refuse(node *yaml.Node, format string, args ...any) {
	c.mistakes = append(c.mistakes, foundIn(failed, fmt.Sprintf("line %d: ", node.Line)+fmt.Sprintf(format, args...))...)
}

func (c *valuesCheck) value(path string, node *yaml.Node, schemas ...valuesSchema) {
	if node.Alias != nil {
		node = node.Alias
	}
	if isNull(node) || len(schemas) == 0 {
		return
	}
	for i := 0; i < len(schemas); i++ {
		s := schemas[i]
		if schemas = append(schemas, s.AllOf...); s.Ref != "" {
			schemas = append(schemas, c.chart.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")])
		}
		if types := strings.Trim(fmt.Sprint(s.Type), "[]"); s.Type != nil && !strings.Contains(types, typeOf(node)) {
			c.refuse(node, "%s is of the type %s; give %s", cmp.Or(path, "the file"), typeOf(node), typeWords.Replace(types))
			return
		} else if s.Enum != nil && !slices.Contains(s.Enum, node.Value) {
			c.refuse(node, "%s cannot be %q%s; use one of %s", path, node.Value, typed.Suggestion(node.Value, s.Enum), list(s.Enum))
			return
		} else if s.Items != nil {
			for _, item := range node.Content {
				c.value(path+"[]", item, *s.Items)
			}
		}
	}
	if node.Kind == yaml.MappingNode {
		c.entries(path, node, schemas)
	}
}

func (c *valuesCheck) entries(path string, node *yaml.Node, schemas []valuesSchema) {
	lines := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		if key.ShortTag() == "!!merge" {
			continue
		}
		name := strings.TrimPrefix(path+"."+key.Value, ".")
		if first, repeated := lines[key.Value]; repeated {
			c.refuse(key, "%s is repeated, so Helm would ignore the one at line %d; join them", name, first)
		}
		lines[key.Value] = key.Line
		var inner []valuesSchema
		for _, s := range schemas {
			if property, known := s.Properties[key.Value]; known {
				inner = append(inner, property)
			} else if json.Unmarshal(s.AdditionalProperties, &property) == nil {
				inner = append(inner, property)
			} else if string(s.AdditionalProperties) == "false" {
				keys := slices.Sorted(maps.Keys(s.Properties))
				c.refuse(key, "the chart has no key %s%s; use one of %s", name, typed.Suggestion(key.Value, keys), list(keys))
			}
			if isNull(value) && slices.Contains(s.Required, key.Value) {
				c.refuse(key, "%s is blank; give it a value, or remove the line", name)
			}
		}
		c.value(name, value, inner...)
	}
}

var typeWords = strings.NewReplacer(" ", ", or ", "boolean", "true or false without quotes", "integer", "a whole number without quotes",
	"string", "text, in quotes if need be", "array", "a list", "object", "a map")

// typeOf is the type in JSON Schema's words, as Helm reads it: by YAML 1.1, where `on` is true.
func typeOf(node *yaml.Node) string {
	var truth bool
	var number float64
	switch {
	case node.Kind == yaml.MappingNode:
		return "object"
	case node.Kind == yaml.SequenceNode:
		return "array"
	case node.Style == 0 && node.Decode(&truth) == nil:
		return "boolean"
	case node.Decode(&number) != nil:
		return "string"
	case number == math.Trunc(number):
		return "integer"
	default:
		return "number"
	}
}
