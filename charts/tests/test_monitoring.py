"""The Grafana dashboard and the alert rules, against promtool and a real sidecar's metrics."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from memlane._local import Node

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "charts/memlane/monitoring"
PROMTOOL = ROOT / ".tools/prometheus/usr/bin/promtool"
METRIC = re.compile(r"\b(memlane_\w+)(?:\{([^}]*)\})?")
GROUPING = re.compile(r"\b(?:by|on) \(([^)]*)\)")
ADDED_BY_PROMETHEUS = {"instance"}

# A call of each kind that has a metric of its own: copied, fallen back and failed.
TRAFFIC = """
import contextlib, time, memlane
server = memlane.Server("sink")
server.handler("take")(lambda request: None)
server.start()
client = memlane.connect("sink", timeout=60)
while True:
    client.call("take", bytes(1 << 20))
    client.call("take", bytes(8 << 20), engine="gpu")
    with contextlib.suppress(memlane.UnknownOperation):
        client.call("unknown", b"")
    time.sleep(0.01)
"""


def dashboard_queries():
    """Each query, with the text that names labels of its result."""
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            yield target["expr"], re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
    for variable in dashboard["templating"]["list"]:
        if values := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield values[1], [values[2]]


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def alert_queries():
    for rule in alerts():
        yield rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))


def needs(query, shown):
    """The labels that a query needs of each of its metrics."""
    grouped = {label.strip() for group in GROUPING.findall(query) for label in group.split(",")}
    for metric, selector in METRIC.findall(GROUPING.sub("", query)):
        selected = re.findall(r"(\w+)[=!]~?=?\"", selector)
        yield metric, {*grouped, *shown, *selected} - ADDED_BY_PROMETHEUS


def promtool(*arguments):
    if not PROMTOOL.exists():
        pytest.skip("promtool is not in .tools; on Debian, `make test-python` unpacks it")
    result = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_when_it_should_and_only_then():
    cases = Path(__file__).with_name("alerts_test.yaml")
    promtool("test", "rules", cases)
    tested = re.findall(r'alertname="(\w+)"', cases.read_text())
    assert [rule["alert"] for rule in alerts()] == tested


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"query{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, (query, _) in enumerate(dashboard_queries())
    ]
    file = tmp_path / "rules.json"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", file)


@pytest.fixture
def node():
    """A sidecar with a model of DSA, a collector that refuses, traffic and a trial."""
    expiry = (datetime.now(UTC) + timedelta(minutes=10)).strftime("%FT%TZ")
    trial = {"id": "t", "candidate": {"copyThreads": 1}, "share": 0.5, "expiresAt": expiry}
    tuning = {"workloads": [{"namespace": "default", "workload": "source", "trial": trial}]}
    with ExitStack() as stack:
        collector = stack.enter_context(socket.socket())
        collector.bind(("127.0.0.1", 0))
        flags = ["--calibration=off", "--prometheus=127.0.0.1:0"]
        variables = {
            "MEMLANE_DSA_MODEL": "on",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.getsockname()[1]}",
        }
        node = stack.enter_context(Node(tempfile.mkdtemp(dir="/tmp"), None, flags, variables))
        assert node._ask("PUT", "/v1/tuning", json.dumps(tuning)) == []
        caller = os.environ | {"MEMLANE_SOCKET": node.socket, "MEMLANE_WORKLOAD": "source"}
        traffic = stack.enter_context(subprocess.Popen([sys.executable, "-c", TRAFFIC], env=caller))
        stack.callback(traffic.terminate)
        yield node


def scrape(node):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{node.status()['telemetry']['prometheus']}/metrics") as response:
        return response.read().decode().splitlines()


def test_each_dsa_queues_metrics_agree_with_its_status(node):
    def expected():
        return {
            f'memlane_dsa_queue_{name}{{memlane_dsa_queue="{queue["name"]}"}} {value}'
            for queue in node.status()["engine"]["dsa"]["queues"]
            for name, value in {
                "healthy": int(queue["state"] == "healthy"),
                "capacity": queue["limits"]["depth"],
                "descriptors_total": queue["descriptors"],
                "full_total": queue["queueFull"],
                "errors_total": queue["errors"],
            }.items()
        }

    deadline = time.monotonic() + 60
    while True:
        wanted = expected()
        exported = {line for line in scrape(node) if line.startswith("memlane_dsa_")}
        if (wanted and exported == wanted) or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    assert wanted
    assert exported == wanted


def test_a_sidecar_exports_every_metric_and_label_that_is_used(node):
    wanted = [need for query in (*dashboard_queries(), *alert_queries()) for need in needs(*query)]
    assert len({metric for metric, _ in wanted}) > 20
    deadline = time.monotonic() + 60
    while True:
        exported = defaultdict(set)
        for line in scrape(node):
            if series := METRIC.match(line):
                exported[series[1]].update(re.findall(r'(\w+)="', series[2] or ""))
        missing = [(m, need) for m, need in wanted if m not in exported or need - exported[m]]
        if not missing or time.monotonic() > deadline:
            break
        time.sleep(0.2)
    assert not missing, missing
