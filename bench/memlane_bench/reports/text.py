"""A run as text for a terminal, or as Markdown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from memlane.demo import text

from ..apps.results import Run
from . import tables, words
from .tables import Table

LEGEND = (
    "Transport is a call's time minus its handler's, for calls made one at a time. "
    "p50 and p99 are those of a whole request. ± is the longer side of a 95% confidence interval."
)


@dataclass(frozen=True)
class Heading:
    title: str


Block = str | Heading | Table


def blocks(run: Run, with_stages: bool = False) -> Iterator[Block]:
    yield " ".join(f"{name}: {value}." for name, value in words.facts(run).items())
    yield LEGEND
    yield from words.cautions(run)
    for group in words.groups_of(*run.workloads):
        yield Heading(group.title)
        if group.measured:
            yield words.describe_workload(group.workload)
            yield tables.figures(group)
            if with_stages:
                yield tables.stages(group)
        yield from map(str, group.absences)
    if run.verdicts:
        yield Heading("Targets")
        if (targets := tables.targets(run.verdicts)).rows:
            yield targets
        yield f"{words.tally(run.verdicts)}."
    if run.claims:
        yield from (Heading("Beside Rocket's claims"), tables.claims(run.claims))
    yield from run.notes


def plain(content: Iterable[Block]) -> str:
    def show(block: Block) -> str:
        if isinstance(block, Table):
            rows = [list(map(printable, row)) for row in (block.header, *block.rows)]
            return text.table(rows, block.labels)
        return f"== {printable(block.title)}" if isinstance(block, Heading) else printable(block)

    return "\n\n".join(map(show, content))


def markdown(content: Iterable[Block]) -> str:
    def show(block: Block) -> str:
        if isinstance(block, Table):
            header, *rows = (list(map(_escaped, row)) for row in (block.header, *block.rows))
            rule = ["---" if index < block.labels else "--:" for index in range(len(header))]
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"### {_escaped(block.title)}" if isinstance(block, Heading) else _escaped(block)

    return "\n\n".join(map(show, content))


STYLES = {"table": plain, "markdown": markdown}


def printable(name: str) -> str:
    """Keeps a name from moving the cursor, or from breaking a table or an XML file."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in name)


def _escaped(name: str) -> str:
    return re.sub(r"[\\|<>\[\]*_#&]", r"\\\g<0>", printable(name))
