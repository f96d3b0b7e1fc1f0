"""The C and C++ SDK: what its headers declare. Fields are numbered, as their order is the ABI."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from surface.facts import Fact
from surface.syntax import field, is_field, spell

_PARSER = Parser(Language(tree_sitter_cpp.language()))
_TYPES = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")


def describe(root: Path) -> Iterator[Fact]:
    for header in (root / "sidecar/sdk/c/include").iterdir():
        text = re.sub(r"#include .*", "", header.read_text())
        for name, value in re.findall(r"#define (\w+) (.+)", text):
            yield Fact(name, value)
        preprocess = ["cc", "-E", "-P", "-xc", "-std=c11", "-D__cplusplus", "-w", "-"]
        code = subprocess.check_output(preprocess, input=text.encode())
        yield from _scope("", _PARSER.parse(code).root_node)


def _scope(scope: str, body: Node, is_public: bool = True) -> Iterator[Fact]:
    fields = 0
    for node in body.named_children:
        inner = node.child_by_field_name("body")
        if node.type == "access_specifier":
            is_public = spell(node) == "public"
        elif not is_public:
            continue
        elif inner and node.type == "linkage_specification":
            yield from _scope(scope, inner)
        elif inner and node.type == "namespace_definition":
            if (name := field(node, "name")) != "detail":
                yield from _scope(f"{scope}{name}::", inner)
        elif defined := _type_defined_by(node):
            yield from _type(scope, *defined)
        elif node.type == "field_declaration" and not _first(node, "function_declarator"):
            fields += 1
            yield Fact(scope.removesuffix("::"), f"field {fields} is {_declaration(node)}")
        else:
            yield Fact(scope + _name(node), _declaration(node))


def _type_defined_by(node: Node) -> tuple[Node, Node] | None:
    for candidate in (node, *node.named_children):
        if candidate.type in _TYPES and (body := candidate.child_by_field_name("body")):
            return candidate, body
    return None


def _type(scope: str, node: Node, body: Node) -> Iterator[Fact]:
    name = scope + field(node, "name")
    yield Fact(name, spell(node, lambda part: part == body))
    if node.type == "enum_specifier":
        yield from (Fact(name, f"has {spell(item)}") for item in body.named_children)
    else:
        yield from _scope(f"{name}::", body, node.type != "class_specifier")


def _first(node: Node, *types: str) -> Node | None:
    if node.type in types:
        return node
    return next(filter(None, (_first(child, *types) for child in node.children)), None)


def _name(node: Node) -> str:
    subject = _first(node, "function_declarator") or node.child_by_field_name("declarator") or node
    names = ("identifier", "field_identifier", "operator_name", "type_identifier")
    return spell(_first(subject, *names))


def _declaration(node: Node) -> str:
    def is_private_matter(part: Node) -> bool:
        # Among a declaration's parameters, an identifier that is no type can only name one.
        if part.type == "identifier" and not is_field(part, "default_value"):
            around = part.parent
            while around and around.type.endswith("declarator"):
                around = around.parent
            return around is not None and around.type.endswith("parameter_declaration")
        return is_field(part, "body") or part.type == "field_initializer_list"

    return spell(node, is_private_matter)
