"""The table of limits tells the truth, and going past one is refused within bounded memory."""

import re
import resource
import textwrap
from pathlib import Path

import pytest
from rig import MIB, PATIENCE, SERVICE, eventually

import memlane

ROOT = Path(__file__).parents[4]
# The files that hold nothing but limits, every one of which the table must state.
REGISTERS = [ROOT / "sidecar" / crate / "src/limits.rs" for crate in ("wire", "daemon")]
CONSTANT = re.compile(r"^(?:pub(?:\(\w+\))? )?const (\w+): [^=]+=\s+([^;]+);", re.MULTILINE)
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40, "ms": 1e-3}
# Private memory only, so segments do not count. Far more than either process needs.
SIDECAR_CAP, CLIENT_CAP = 512 * MIB, 1536 * MIB


def stated():
    """The figures of each constant in the table, in bytes, seconds or things."""
    rows = re.findall(
        r"^\|[^|]+\|([^|]+)\|[^|]+\| `(\w+)` \|$", (ROOT / "docs/limits.md").read_text(), re.M
    )
    return {
        name: [
            int(digits.replace(",", "")) * UNITS.get(unit, 1)
            for digits, unit in re.findall(r"(\d[\d,]*) ?(\w*)", cell)
        ]
        for cell, name in rows
    }


def figures(name, path):
    """The value of a Rust constant that is made of numbers, durations and others of its file."""
    constants = dict(CONSTANT.findall(path.read_text()))

    def evaluate(expression):
        expression = re.sub(r"Duration::from_secs", "", expression)
        expression = re.sub(r"Duration::from_millis", "1e-3 * ", expression)
        expression = re.sub(
            r"\b[A-Z][A-Z_]+\b", lambda other: str(evaluate(constants[other[0]])), expression
        )
        return eval(expression, {"__builtins__": {}})

    value = evaluate(constants[name])
    return list(value) if isinstance(value, tuple) else [value]


def test_the_table_states_every_limit_as_the_code_has_it():
    files = {}
    for crate in ("wire", "daemon", "sdk/rust"):
        for path in (ROOT / "sidecar" / crate / "src").rglob("*.rs"):
            for name, _ in CONSTANT.findall(path.read_text()):
                files.setdefault(name, []).append(path)
    table = stated()
    registered = {name for name, paths in files.items() if set(paths) & set(REGISTERS)}
    assert registered <= table.keys()
    for name, expected in table.items():
        assert name in files, f"docs/limits.md names {name}, which the code no longer has"
        paths = set(files[name]) & set(REGISTERS) or files[name]
        assert expected in [figures(name, path) for path in paths], name


def limit(name):
    (figure,) = stated()[name]
    return figure


@pytest.fixture
def capped(shared_rig):
    """Runs code that has a `client`, with its memory and the sidecar's capped, as is its time."""
    shared_rig.env["OPENBLAS_NUM_THREADS"] = "1"
    shared_rig.start_sidecar()
    resource.prlimit(shared_rig.node.pid, resource.RLIMIT_DATA, (SIDECAR_CAP, SIDECAR_CAP))
    shared_rig.start_replica()
    preamble = f"""
        import functools, re, resource, numpy as np
        resource.setrlimit(resource.RLIMIT_DATA, ({CLIENT_CAP}, {CLIENT_CAP}))
        _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        # Only a refusal can end these in time.
        connect = functools.partial(memlane.connect, timeout=3600)
        client = connect({SERVICE!r})

        def refused(kind, words, act, *arguments, **options):
            try:
                act(*arguments, **options)
            except kind as error:
                assert re.search(words, str(error)), error
            else:
                raise AssertionError(f"no refusal with {{words}}")
            assert client.call("echo", 1).value == 1
    """
    return lambda code: shared_rig.run(textwrap.dedent(preamble) + textwrap.dedent(code))


def test_a_payload_at_a_limit_is_carried_and_one_past_it_is_refused(capped):
    entries = (limit("VALUES") - 1) // 2
    capped(f"""
        invalid = functools.partial(refused, memlane.InvalidPayload)
        nest = lambda depth: functools.reduce(lambda inner, _: [inner], range(depth), 0)
        table = dict.fromkeys(range({entries}))
        for payload in (table, nest({limit("NESTING")})):
            assert client.call("echo", payload).value == payload
        invalid("values; send", client.call, "echo", table | {{-1: None}})
        invalid("deep; break", client.call, "echo", nest({limit("NESTING") + 1}))

        # Each of these is small here, and would be terabytes if it were written out.
        doubled = functools.reduce(lambda inner, _: [inner, inner], range(60), 0)
        invalid("values; send", client.call, "echo", doubled)
        invalid("strings; send", client.call, "echo", ["x" * {8 * MIB}] * 1_000_000)
        endless = np.broadcast_to(np.uint8(0), 1 << 42)
        refused(memlane.QuotaExceeded, "raise memory.quota", client.call, "echo", endless)

        longest = {{"k": "v" * {limit("METADATA_BYTES") - 5}}}
        assert client.call("labelled", 0, metadata=longest).metadata == longest
        invalid("in the payload", client.call, "echo", 0, metadata={{"kk": longest["k"]}})
    """)


def test_a_name_at_its_limit_is_taken_and_a_longer_one_is_refused(capped):
    operation, service = limit("OPERATION_BYTES"), limit("NAME_BYTES")
    capped(f"""
        server = memlane.Server("s" * {service})
        server.handler("o" * {operation})(lambda request: 7)
        server.start()
        assert connect("s" * {service}).call("o" * {operation}, 0).value == 7
        server.stop()
        invalid = functools.partial(refused, memlane.InvalidPayload)
        invalid("{operation} bytes.*rename", client.call, "o" * {operation + 1}, 0)
        invalid("use 1 to {service}", connect, "s" * {service + 1})
        invalid("too long; use", connect, "s" * {MIB})
    """)


def test_one_client_too_many_is_refused_until_another_closes(capped):
    capped(f"""
        clients = [connect({SERVICE!r}) for _ in range({limit("ENDPOINTS_PER_POD") - 1})]
        refused(memlane.QuotaExceeded, "close some", connect, {SERVICE!r})
        clients.pop().close()
        assert connect({SERVICE!r}).call("echo", 2).value == 2
    """)


def test_one_process_too_many_is_refused(capped):
    # With local identity a process stands for a pod, so its connections stand for processes.
    capped(f"""
        import json, os, socket
        hello = {{"type": "hello", "versions": {{"oldest": 1, "newest": 1}}, "release": ""}}
        others = []
        for _ in range({limit("PROCESSES_PER_POD") - 1}):
            others.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            others[-1].connect(os.environ["MEMLANE_SOCKET"])
            name = open("/proc/self/comm").read().strip()
            others[-1].send(json.dumps(hello | {{"workload": name}}).encode())
            assert json.loads(others[-1].recv(1 << 16))["type"] == "welcome"
        alias = os.environ["MEMLANE_SOCKET"] + ".alias"
        os.symlink(os.environ["MEMLANE_SOCKET"], alias)
        refused(memlane.QuotaExceeded, "use fewer", connect, {SERVICE!r}, socket=alias)
    """)


def test_calls_past_those_in_flight_wait_and_keep_their_deadlines(shared_rig):
    client, gate = shared_rig.start_all(), shared_rig.gate()
    first = client.submit("wait", gate.name)
    gate.reached()
    calls = [client.submit("echo", number) for number in range(2 * limit("CALLS_IN_FLIGHT"))]
    with pytest.raises(memlane.DeadlineExceeded):
        client.call("echo", 0, timeout=0.05)
    gate.open()
    first.result(PATIENCE)
    assert [call.result(PATIENCE).value for call in calls] == list(range(len(calls)))


def test_two_hundred_clients_outlive_a_restart_within_the_limits(shared_rig):
    shared_rig.start_all().close()
    clients = [shared_rig.connect() for _ in range(200)]
    shared_rig.kill_sidecar()
    node = shared_rig.start_sidecar()
    eventually(lambda: [each["state"] for each in node.status()["channels"]] == ["open"] * 200)
    assert all(client.call("echo", 1, timeout=PATIENCE).value == 1 for client in clients)
