// Command openapi writes the OpenAPI document of the dashboard's API. It runs in that package's directory.
package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"
	"sigs.k8s.io/yaml"

	"memlane.io/memlane/operator/dashboard/api"
)

const (
	policyCRD  = "../../../charts/memlane/templates/crds/memlane.io_offloadpolicies.yaml"
	components = "#/components/schemas/"
)

type object = map[string]any

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: openapi FILE")
		os.Exit(2)
	}
	if err := write(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "openapi:", err)
		os.Exit(1)
	}
}

func write(path string) error {
	var reflector jsonschema.Reflector
	if err := reflector.AddGoComments(reflect.TypeFor[api.Route]().PkgPath(), "."); err != nil {
		return err
	}
	schemas, paths := object{}, map[string]object{}
	content := func(body any) object {
		reflected := reflector.Reflect(body)
		for name, schema := range reflected.Definitions {
			schemas[name] = schema
		}
		return object{"application/json": object{"schema": object{"$ref": reflected.Ref}}}
	}
	for _, route := range api.Routes {
		operation := object{
			"operationId": route.ID, "summary": route.Summary, "parameters": parameters(route),
			"responses": object{
				"200":     object{"description": "Success.", "content": content(route.Response)},
				"default": object{"description": "Failure.", "content": content(api.Problem{})},
			},
		}
		if route.Request != nil {
			operation["requestBody"] = object{"required": true, "content": content(route.Request)}
		}
		if paths[api.Root+route.Path] == nil {
			paths[api.Root+route.Path] = object{}
		}
		paths[api.Root+route.Path][strings.ToLower(route.Method)] = operation
	}
	var err error
	if schemas["PolicySpec"], err = policySpec(); err != nil {
		return err
	}
	text, err := json.MarshalIndent(object{
		"openapi":  "3.1.0",
		"info":     object{"title": "memlane dashboard", "version": "1", "description": "Generated from operator/dashboard/api by `make generate`."},
		"security": []object{{"token": []string{}}},
		"paths":    paths,
		"components": object{
			"schemas":         schemas,
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
		},
	}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(strings.ReplaceAll(string(text), "#/$defs/", components)+"\n"), 0o644)
}

func parameters(route api.Route) []object {
	all := []object{}
	for _, match := range regexp.MustCompile(`{(\w+)}`).FindAllStringSubmatch(route.Path, -1) {
		all = append(all, object{"name": match[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for _, name := range route.Query {
		parameter := api.Parameters[name]
		schema := object{"type": parameter.Type}
		if parameter.Values != nil {
			schema["enum"] = parameter.Values
		}
		all = append(all, object{"name": name, "in": "query", "description": parameter.Description, "schema": schema})
	}
	return all
}

func policySpec() (object, error) {
	text, err := os.ReadFile(policyCRD)
	if err != nil {
		return nil, err
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct {
					OpenAPIV3Schema struct{ Properties map[string]object }
				}
			}
		}
	}
	if err := yaml.Unmarshal(text, &crd); err != nil {
		return nil, err
	}
	return plain(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]), nil
}

// plain keeps of a CRD's schema what describes a type. The API server checks the rest.
func plain(schema object) object {
	kept := maps.Clone(schema)
	describing := []string{"type", "description", "enum", "required", "items", "properties", "additionalProperties"}
	maps.DeleteFunc(kept, func(key string, _ any) bool { return !slices.Contains(describing, key) })
	if value, isText := schema["default"].(string); isText {
		kept["description"] = fmt.Sprintf("%s The default is `%s`.", kept["description"], value)
	}
	switch values, isEnum := kept["enum"].([]any); {
	case kept["type"] != nil:
	case isEnum:
		// The CRD also takes false for off, which the API never gives.
		var words []string
		for _, value := range values {
			if word, isWord := value.(string); isWord {
				words = append(words, word)
			}
		}
		kept["type"], kept["enum"] = "string", words
	default:
		kept["type"] = []string{"string", "number"}
	}
	if items, has := kept["items"].(object); has {
		kept["items"] = plain(items)
	}
	if properties, has := kept["properties"].(object); has {
		for name, property := range properties {
			properties[name] = plain(property.(object))
		}
	}
	return kept
}
