"""A run as one HTML page that needs nothing else, and its plots as SVG files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import jinja2

from memlane.demo import text

from ..apps.results import Run, WorkloadResult
from . import tables, words
from .plots import PLOTS
from .text import LEGEND, printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # Markup is a subclass, and has been through this already.
    finalize=lambda value: printable(value) if type(value) is str else value,
)


@dataclass(frozen=True)
class Headline:
    """What memlane's defaults give a workload, beside gRPC's."""

    transport: str
    beside_grpc: list[str]


def _headline(workload: WorkloadResult) -> Headline | None:
    for group in words.groups_of(workload):
        found = {words.label(cell): summary for cell, summary in group.measured}
        if not (ours := found.get("memlane")):
            continue
        time, lines = ours.transport_seconds.value, []
        if (grpc := found.get("grpc")) and min(time, grpc.throughput.value) > 0:
            theirs = grpc.transport_seconds.value
            lines = [
                f"gRPC takes {text.figure(theirs / time)}x as long",
                f"{text.figure(ours.throughput.value / grpc.throughput.value)}x gRPC's throughput",
            ]
        return Headline(text.duration(time), lines)
    return None


def page(run: Run) -> str:
    return _TEMPLATES.get_template("report.html").render(
        run=run, plots=PLOTS, legend=LEGEND, headline=_headline, tables=tables, words=words
    )


def svg_files(run: Run) -> Iterator[tuple[str, str]]:
    """Each plot's file name and content: of all workloads together, and of each."""
    subjects = {"": run.workloads} | {
        re.sub(r"[^\w-]", "_", workload.name)[:64] + "-": [workload] for workload in run.workloads
    }
    caption = f"{words.facts(run)['Machine']}; scale {run.scale:g}"
    if words.used_a_device_model(run):
        caption += "; a device was a software model"
    for prefix, workloads in subjects.items():
        for plot in PLOTS:
            if panels := plot.panels(*words.groups_of(*workloads)):
                template = _TEMPLATES.get_template("file.svg")
                content = template.render(plot=plot, panels=panels, caption=caption)
                yield f"{prefix}{plot.name}.svg", content
