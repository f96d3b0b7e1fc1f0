"""The Rust SDK: what the `memlane` crate exports and does not hide, also from the crates below it.

It reads the source, because rustdoc's JSON is unstable and costs a build. So it sees neither auto
traits nor what a macro expands to.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

from surface import syntax
from surface.facts import Fact
from surface.syntax import is_field, spell

_PARSER = Parser(Language(tree_sitter_rust.language()))
_CRATES = {"memlane": "sdk/rust", "memlane_engine": "engine", "memlane_wire": "wire"}
_TYPES = ("struct_item", "enum_item")

_Path = tuple[str, ...]


@dataclass
class _Module:
    items: dict[str, Node] = field(default_factory=dict)
    imports: dict[str, _Path] = field(default_factory=dict)
    globs: list[_Path] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    impls: list[Node] = field(default_factory=list)


class _Crates:
    def __init__(self, root: Path) -> None:
        self.modules: dict[_Path, _Module] = {}
        for crate, folder in _CRATES.items():
            source = root / "sidecar" / folder / "src"
            self._load((crate,), _parse(source / "lib.rs"), source)

    def _load(self, path: _Path, body: Node, folder: Path) -> None:
        module = self.modules[path] = _Module()
        for node in _members(body):
            names = []
            if node.type == "impl_item":
                module.impls.append(node)
            elif node.type == "use_declaration":
                for name, source in _imports(node.named_children[-1], ()):
                    if name == "*":
                        module.globs.append(source)
                    else:
                        module.imports[name] = source
                        names.append(name)
            elif name := syntax.field(node, "name"):
                module.items[name] = node
                names.append(name)
                if node.type == "mod_item":
                    files = [folder / f"{name}.rs", folder / name / "mod.rs"]
                    inner = node.child_by_field_name("body")
                    if inner := inner or next((_parse(f) for f in files if f.exists()), None):
                        self._load((*path, name), inner, folder / name)
            if _is_public(node):
                module.exports += names

    def resolve(self, at: _Path, path: _Path, hops: int = 12) -> _Path | None:
        """Where `path`, as written in the module `at`, is defined, if that is in these crates."""
        if not path or hops == 0:
            return None if path else at
        first, rest = path[0], path[1:]
        if not (module := self.modules.get(at)):
            return None
        starts: dict[str, _Path] = {"crate": at[:1], "self": at, "super": at[:-1]} | {
            c: (c,) for c in _CRATES
        }
        if first in starts:
            found: _Path | None = starts[first]
        elif first in module.items:
            found = (*at, first)
        elif first in module.imports:
            found = self.resolve(at, module.imports[first], hops - 1)
        else:
            through = (self.resolve(at, (*glob, first), hops // 2) for glob in module.globs)
            found = next(filter(None, through), None)
        return found and self.resolve(found, rest, hops)

    def exported(self, name: str, at: _Path) -> Iterator[tuple[str, _Path]]:
        for export in self.modules[at].exports:
            if not (source := self.resolve(at, (export,))):
                raise LookupError(f"{name}::{export} is in none of {', '.join(_CRATES)}")
            yield f"{name}::{export}", source
            if source in self.modules:
                yield from self.exported(f"{name}::{export}", source)


def describe(root: Path) -> Iterator[Fact]:
    crates = _Crates(root)
    exported = dict(crates.exported("memlane", ("memlane",)))
    names = {source: name for name, source in exported.items()}
    for name, source in exported.items():
        yield from _item(name, crates.modules[source[:-1]].items[source[-1]])
    for at, module in crates.modules.items():
        for impl in module.impls:
            owner, trait = (_named(syntax.field(impl, part)) for part in ("type", "trait"))
            if not (name := names.get(crates.resolve(at, owner) or (), "")):
                continue
            if not trait:
                yield from _methods(name, impl)
            elif trait != ("Drop",) and crates.resolve(at, trait) in (None, *names):
                yield from _trait_impl(name, impl)


def _item(name: str, node: Node) -> Iterator[Fact]:
    yield Fact(name, _signature(node))
    for traits in re.findall(r"#\[derive\((.*?)\)\]", _attributes(node).replace("# ", "#")):
        yield from (Fact(name, f"implements {trait}") for trait in traits.split(", "))
    if "non_exhaustive" in _attributes(node):
        yield Fact(name, "requires `..` or `_` in patterns")
    body = node.child_by_field_name("body")
    if body is None or node.type not in (*_TYPES, "trait_item"):
        return
    if body.type == "ordered_field_declaration_list":
        if re.search(r"\bpub ", spell(body)):
            yield Fact(name, f"has {spell(body)}")
        return
    for member in _members(body):
        if node.type != "struct_item" or _is_public(member):
            yield Fact(name, f"has {spell(member, _is_inside)}")
        if member.type == "function_signature_item":
            yield Fact(name, f"requires {syntax.field(member, 'name')}")


def _methods(name: str, impl: Node) -> Iterator[Fact]:
    for member in filter(_is_public, _members(impl.child_by_field_name("body"))):
        yield Fact(f"{name}::{syntax.field(member, 'name')}", _signature(member))


def _trait_impl(name: str, impl: Node) -> Iterator[Fact]:
    trait = re.sub(r"^(\w+::)+", "", syntax.field(impl, "trait"))
    yield Fact(name, f"implements {trait}")
    for member in _members(impl.child_by_field_name("body")):
        if member.type == "type_item":
            yield Fact(name, f"implements {trait} with {spell(member)}")


def _signature(node: Node) -> str:
    return spell(node, lambda part: _is_inside(part) or is_field(part, "body"))


def _is_inside(part: Node) -> bool:
    """Whether it can change and no caller notice, as a parameter's name or a limit's value can."""
    parent = part.parent.type if part.parent else ""
    if parent == "parameter":
        return not is_field(part, "type")
    if parent == "self_parameter" and part.type == "mutable_specifier":
        return part.prev_sibling is None
    if parent == "const_item":
        return part.type in ("=", "const") or is_field(part, "value")
    return part.type in ("visibility_modifier", "attribute_item", "block") or spell(part) == "const"


def _parse(file: Path) -> Node:
    return _PARSER.parse(file.read_bytes()).root_node


def _members(body: Node | None) -> Iterator[Node]:
    for node in body.named_children if body else []:
        is_item = not node.type.endswith(("comment", "attribute_item"))
        if is_item and not re.search(r"cfg\((all\()?(test|loom)", _attributes(node)):
            yield node


def _attributes(node: Node) -> str:
    found = []
    while (before := node.prev_named_sibling) and before.type.endswith(
        ("comment", "attribute_item")
    ):
        found.append(spell(node := before))
    return " ".join(found)


def _is_public(node: Node) -> bool:
    is_pub = bool(node.children) and spell(node.children[0]) == "pub"
    return is_pub and "doc(hidden)" not in _attributes(node)


def _named(type_name: str) -> _Path:
    """`&'a super::Call<T>` is ("super", "Call")."""
    found = re.match(r"(?:&(?:'\w+ )?(?:mut )?)?([\w:]*)", type_name)
    return tuple(found[1].split("::")) if found and found[1] else ()


def _imports(node: Node, prefix: _Path) -> Iterator[tuple[str, _Path]]:
    if node.type == "use_list":
        for inner in _members(node):
            yield from _imports(inner, prefix)
    elif node.type == "scoped_use_list":
        yield from _imports(node.named_children[-1], prefix + _named(syntax.field(node, "path")))
    else:
        text, _, alias = spell(node).partition(" as ")
        path = prefix + tuple(text.split("::"))
        source = path[:-1] if path[-1] in ("self", "*") else path
        yield alias or ("*" if path[-1] == "*" else source[-1]), source
