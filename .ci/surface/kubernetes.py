"""What manifests depend on: annotations and resource names, chart values, and custom resources."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from surface import schemas
from surface.facts import Fact


def annotations(root: Path) -> Iterator[Fact]:
    names = (root / "operator/api/v1alpha1/names.go").read_text()
    (prefix,) = re.findall(r'const Prefix = "(.+)"', names)
    pattern = r'(Annotation|Label|Resource)(\w+) += (?:"(.*)" \+ )?Prefix(?: \+ "(.*)")?'
    webhook = "".join(path.read_text() for path in _sources(root / "operator/inject"))
    for kind, constant, before, after in re.findall(pattern, names):
        name = before + prefix + after
        yield Fact(name, f"is a pod's {kind.lower()}")
        for choices in re.findall(
            rf"\.choice\(v1alpha1\.{kind}{constant}, [\w.]+,(.*?)\)", webhook
        ):
            yield from (Fact(name, f"can be {word}") for word in re.findall(r"[\w-]+", choices))


def _sources(package: Path) -> list[Path]:
    return [path for path in package.glob("*.go") if not path.stem.endswith("_test")]


def chart_values(root: Path) -> Iterator[Fact]:
    schema = json.loads((root / "charts/memlane/values.schema.json").read_text())
    facts = schemas.describe("values", schema, schema)
    # Helm lays a user's values over the chart's, which has every key that is required of those.
    return (f for f in facts if "requires the key" not in f.says or re.search(r"[*\[]", f.name))


def resources(root: Path) -> Iterator[Fact]:
    for path in (root / "charts/memlane/templates/crds").glob("*.yaml"):
        spec = yaml.safe_load(path.read_text())["spec"]
        names, kind = spec["names"], spec["names"]["kind"]
        yield Fact(kind, f"is {spec['scope']} in {spec['group']}")
        for alias in [names["plural"], names["singular"], *names.get("shortNames", [])]:
            yield Fact(kind, f"is also called {alias}")
        for version in spec["versions"]:
            if version["served"]:
                name = f"{version['name']} {kind}"
                yield from (Fact(name, f"has /{sub}") for sub in version.get("subresources", {}))
                yield from schemas.describe(name, version["schema"]["openAPIV3Schema"])
