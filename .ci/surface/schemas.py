"""The facts of a JSON Schema, as charts, CRDs and OpenAPI write one."""

import json
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from surface.facts import Fact

_CONSTRAINTS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("format", "uniqueItems", "propertyNames", "not", "if", "then"),
    *("x-kubernetes-list-type", "x-kubernetes-list-map-keys"),
)


def describe(name: str, schema: Any, document: Any = None) -> Iterator[Fact]:
    """`document` is where references point. Their names are no part of the interface."""
    if not isinstance(schema, dict):
        return
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, [])]
    if "$ref" in schema:
        parts.append(reduce(getitem, schema["$ref"].split("/")[1:], document))
    for part in parts:
        yield from describe(name, part, document)

    if "enum" in schema or "const" in schema:
        values = schema.get("enum", [schema.get("const")])
        yield from (Fact(name, f"can be {json.dumps(value)}") for value in values)
    elif kinds := schema.get("type"):
        kinds = kinds if isinstance(kinds, list) else [kinds]
        yield from (Fact(name, f"can be any {kind}") for kind in kinds)
    elif not parts and not {"properties", "required"} & set(schema):
        yield Fact(name, "can be anything")
    if "default" in schema:
        yield Fact(name, f"defaults to {json.dumps(schema['default'])}")

    demands = [f"{key} {json.dumps(schema[key])}" for key in _CONSTRAINTS if key in schema]
    demands += [f"the key {key}" for key in schema.get("required", [])]
    for validation in schema.get("x-kubernetes-validations", []):
        demands.append(" ".join(validation["rule"].split()))
    if schema.get("additionalProperties") is False:
        demands.append("known keys")
    yield from (Fact(name, f"requires {demand}") for demand in demands)

    for key, field in schema.get("properties", {}).items():
        yield from describe(f"{name}.{key}", field, document)
    yield from describe(f"{name}.*", schema.get("additionalProperties"), document)
    yield from describe(f"{name}[]", schema.get("items"), document)


def describe_output(name: str, schema: Any, document: Any) -> Iterator[Fact]:
    """Of what memlane writes, and so demands of nobody."""
    return (fact for fact in describe(name, schema, document) if not fact.is_demand)
