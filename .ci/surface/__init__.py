"""memlane's public interfaces as lists of facts, so that a check can tell growth from a break."""

from collections.abc import Callable, Iterable
from pathlib import Path

from surface import c, commands, kubernetes, python, routes, rust
from surface.facts import Fact

ROOT = Path(__file__).parents[2]
RECORDED = Path(__file__).with_name("recorded")

INTERFACES: dict[str, Callable[[Path], Iterable[Fact]]] = {
    "python": python.describe,
    "rust": rust.describe,
    "c": c.describe,
    "commands": commands.describe,
    "routes": routes.describe,
    "annotations": kubernetes.annotations,
    "chart": kubernetes.chart_values,
    "crds": kubernetes.resources,
}
