import argparse
import json
import math
import random
import re
import statistics
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from memlane_bench.apps import results
from memlane_bench.apps.results import Cell, Estimate, Repeat, Setting, Stages, Summary
from memlane_bench.reports import changes, command, compare, markup, significance, text

MARKUP = "<script>alert(1)</script>|\x1b[2J"


def cell(name, times, **setting):
    """A made-up cell, with one transport time for each repeat."""
    requests = [Stages(0.01, time / 2, 0.1, time / 2, 0.01) for time in times]
    repeats = [Repeat(1 / request.latency, 1, 1, None, None, [request]) for request in requests]
    time = statistics.geometric_mean(times)
    summary = Summary(
        len(times),
        Estimate(repeats[0].throughput, None, None),
        Estimate(time, min(times), max(times)),
        Estimate(requests[0].latency, None, None),
        *(0.2, 0.3, requests[0], 1.5, 10**8, None, None),
    )
    ours = name.startswith("memlane")
    way = Setting("memlane" if ours else name, "default" if ours else "peer", **setting)
    return Cell(name, way, summary=summary, repeats=repeats)


def run_of(*cells, name="pagerank", scale=1.0):
    workload = results.WorkloadResult(name, "SciPy", 76 * 10**6, 320_000, cells=list(cells))
    machine = {"processor": "Made-up", "cores": 2, "versions": {"numpy": "2"}}
    return results.Run("2026-01-01T00:00:00Z", "local", scale, False, machine, 1, [workload])


def table_of(run):
    return text.plain(text.blocks(run))


def steady(time):
    return [time * factor for factor in (0.99, 1.0, 1.01, 0.995, 1.005)]


@pytest.fixture
def invoke(capsys):
    def status_and_output(module, *args):
        parser = argparse.ArgumentParser()
        module.add_arguments(parser)
        return module.run(parser.parse_args(map(str, args))), "".join(capsys.readouterr())

    return status_and_output


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_bars_are_in_proportion_and_only_of_cells_that_have_the_figure():
    fallen_back = Cell("offload", Setting("memlane", "setting"), "invalid", "the engine fell back")
    queued = cell("memlane-map", [0.5], mode="auto")
    run = run_of(cell("grpc", [0.4]), cell("memlane", [0.02]), queued, fallen_back)
    plot = ElementTree.fromstring(dict(markup.svg_files(run))["pagerank-transport.svg"])
    bars = {
        row.findtext("{*}text"): float(row.find("{*}rect").get("width"))
        for row in plot.iterfind(".//{*}g[{*}rect]")
    }
    assert list(bars) == ["memlane", "grpc"]
    assert bars["grpc"] / bars["memlane"] == pytest.approx(20, rel=0.01)
    assert "gRPC takes 20.0x as long" in Page(markup.page(run)).text
    for view in (Page(markup.page(run)).text, table_of(run)):
        assert re.search("Invalid:? offload:? the engine fell back", view)


def test_the_page_needs_nothing_else_and_names_stay_text():
    failed = Cell(MARKUP, Setting(MARKUP, "peer"), "failed", MARKUP)
    run = run_of(cell(MARKUP + "2", [0.1, 0.2]), failed, name="../" + MARKUP)
    run.notes, run.machine[MARKUP], run.started = [MARKUP], MARKUP, MARKUP
    run.verdicts = [results.Verdict(MARKUP, MARKUP, MARKUP, Estimate(1, 0, 2), False)]
    source = markup.page(run)
    page = Page(source)
    assert "<script>alert(1)</script>" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img", "iframe"}
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)
    assert not re.search(r"url\(|@import|\x1b", source)
    for name, content in markup.svg_files(run):
        assert "/" not in name
        assert ElementTree.fromstring(content).find(".//{*}script") is None
    assert "\x1b" not in table_of(run)
    assert not re.search(r"(?<!\\)<|>\|", text.markdown(text.blocks(run)))


def test_every_view_has_the_scale_seeded_weights_and_any_claims():
    run = run_of(cell("memlane", [0.02]), scale=0.25)
    run.workloads[0].weights = "seeded"
    assert "Rocket" not in markup.page(run) + table_of(run)
    run.claims = [results.Claim("Throughput", "x", 2.1, 1.7, "vit, matched")]
    for view in (Page(markup.page(run)).text, table_of(run), text.markdown(text.blocks(run))):
        assert re.search(r"(?s)scale 0\.25.*Seeded weights.*Rocket.*2\.1x.*1\.70x", view)


def test_a_device_model_is_named_wherever_its_times_are():
    run = run_of(cell("memlane", [0.02]))
    run.workloads[0].cells[0].path = {"engine": "dsa-model", "copies": 1, "page_size": 4096}
    for view in (markup.page(run), table_of(run), *dict(markup.svg_files(run)).values()):
        assert "software model" in view


def test_a_run_without_figures_still_has_a_report():
    run = run_of(Cell("memlane", Setting("memlane", "default"), "not-run", "no scipy"))
    assert "0 of 1 cells measured" in markup.page(run)
    assert "no scipy" in table_of(run)
    assert not dict(markup.svg_files(run))


def test_the_interval_is_students():
    from scipy import stats

    before, after = [1.0, 1.3, 0.9, 1.1], [1.5, 1.6, 1.4]
    logs = [[math.log(value) for value in side] for side in (after, before)]
    expected = stats.ttest_ind(*logs).confidence_interval(1 - 0.05 / 4)
    found = significance.ratio(before, after, comparisons=4)
    assert [found.low, found.high] == pytest.approx([math.exp(end) for end in expected])


def test_noise_is_seldom_called_a_change_and_a_change_seldom_noise():
    chance = random.Random(8)

    def noisy(factor):
        times = ([factor * chance.lognormvariate(0, 0.05) for _ in range(3)] for _ in range(10))
        return run_of(*(cell(f"memlane-{i}", repeats) for i, repeats in enumerate(times)))

    alike = [changes.compare(noisy(1), noisy(1), 0.05) for _ in range(100)]
    assert sum(bool(found.count("better") + found.count("worse")) for found in alike) <= 5
    assert changes.compare(noisy(1), noisy(2), 0.05).count("worse") >= 18


def test_a_change_without_memlane_is_blamed_on_the_machine():
    before = run_of(cell("memlane", steady(0.1)), cell("grpc", steady(1)))
    after = run_of(cell("memlane", steady(0.1)), cell("grpc", steady(2)))
    found = changes.compare(before, after, 0.05)
    assert (found.count("same"), found.count("worse")) == (2, 0)
    assert "without memlane changed too (pagerank grpc)" in found.notes[0]


@pytest.mark.parametrize(
    ("after", "status", "said"),
    [
        (run_of(cell("memlane", steady(0.05))), 0, "2 better, 0 worse"),
        (run_of(cell("memlane", steady(0.2))), 1, "2 worse"),
        (run_of(Cell("memlane", Setting("memlane", "default"), "invalid", "x")), 1, "1 broken"),
        (run_of(cell("memlane", [0.2])), 1, "more --repeats"),
        (run_of(cell("memlane", steady(0.1)), scale=0.5), 1, "scales 1 and 0.5"),
    ],
)
def test_compare_with_check_fails_unless_it_finds_nothing_worse(
    invoke, tmp_path, after, status, said
):
    results.save(run_of(cell("memlane", steady(0.1))), tmp_path / "run.json")
    results.save(after, tmp_path / "after.json")
    ended, output = invoke(compare, tmp_path, tmp_path / "after.json", "--check")
    assert (ended, said in output) == (status, True), output


def test_report_writes_its_files_and_never_over_the_run(invoke, tmp_path):
    file = tmp_path / "run.json"
    results.save(run_of(cell("memlane", [0.02])), file)
    saved = json.loads(file.read_text())
    done = invoke(command, file, "-o", "json", "--html", tmp_path / "a/b.html", "--svg", tmp_path)
    assert json.loads(done[1]) == saved
    assert "pagerank" in (tmp_path / "a/b.html").read_text()
    assert len(list(tmp_path.glob("*.svg"))) == 8
    assert "it is the run itself" in invoke(command, tmp_path, "--html", file)[1]
    file.write_text(json.dumps(saved | {"scale": math.nan}))
    assert "NaN is no number" in invoke(command, file)[1]
    file.write_text(json.dumps(saved | {"format": 2}))
    assert "its format is 2" in invoke(command, file)[1]


def test_the_cli_saves_a_run_with_its_report_and_prints_only_the_json(tmp_path):
    cli = Path(__file__).parents[2] / "bin/memlane"
    tiny = ["--scale=0.001", "--repeats=1", "--requests=1", "--transports=in-process"]
    words = [cli, "bench", "run", "pagerank", *tiny, "--check", "-o", "json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, "--check found no target" in done.stderr) == (1, True), done
    (folder,) = (tmp_path / "memlane-results").iterdir()
    assert results.load(folder / "run.json") == results.loads(done.stdout)
    assert "Throughput of pagerank" in (folder / "report.html").read_text()
