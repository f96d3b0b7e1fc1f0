"""The Python SDK: all that `memlane.__all__` reaches."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import memlane
from surface.facts import Fact

_PROTOCOLS = {
    f"__{name}__"
    for name in ("enter", "exit", "aenter", "aexit", "await", "iter", "next", "len", "getitem")
}
# Their constructors are the SDK's own business.
_MADE_BY_THE_SDK = {"Allocator", "CacheEntry", "Client", "Node", "Pipeline", "SidecarBulk"}


def describe(_root: Path) -> Iterator[Fact]:
    for name in memlane.__all__:
        yield from _member(f"memlane.{name}", getattr(memlane, name))


def _member(name: str, member: Any) -> Iterator[Fact]:
    if inspect.isclass(member):
        yield from _class(name, member)
    elif callable(member):
        yield Fact(name, "is a coroutine" if inspect.iscoroutinefunction(member) else "is callable")
        yield from _parameters(name, member)
    else:
        yield Fact(name, "is a value")


def _class(name: str, cls: type) -> Iterator[Fact]:
    yield Fact(name, "is a class")
    bases = [base for base in cls.__mro__[1:-1] if not base.__name__.startswith("_")]
    yield from (Fact(name, f"derives from {base.__name__}") for base in bases)
    if cls.__name__ not in _MADE_BY_THE_SDK and not issubclass(cls, Exception):
        yield from _parameters(name, cls)
    for owner in cls.__mro__:
        if owner.__module__.startswith("memlane"):
            for key in {*vars(owner), *inspect.get_annotations(owner)}:
                if key in _PROTOCOLS:
                    yield Fact(name, f"has {key}")
                elif not key.startswith("_"):
                    yield from _member(f"{name}.{key}", getattr(cls, key, None))


def _parameters(name: str, function: Any) -> Iterator[Fact]:
    try:
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name != "self"
        ]
    except ValueError:  # A native class that cannot be constructed.
        return
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield Fact(name, f"takes {parameter.kind.description} arguments")
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield Fact(name, f"takes {parameter.name} as argument {place}")
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield Fact(name, f"takes {parameter.name}=")
        if parameter.default is parameter.empty:
            yield Fact(name, f"requires {parameter.name}")
        elif isinstance(parameter.default, bool | int | float | str | None):
            yield Fact(name, f"defaults {parameter.name} to {parameter.default!r}")
