"""The table of limits tells the truth, and going past one is refused within bounded memory."""

import json
import re
import resource
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack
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


def test_a_workload_with_the_longest_name_gets_a_valid_pod_name(shared_rig):
    shared_rig.env["MEMLANE_WORKLOAD"] = "w" * limit("NAME_BYTES")
    shared_rig.start_sidecar()
    shared_rig.start_replica()
    assert [len(pod["name"]) for pod in shared_rig.node.status()["pods"]] == [limit("NAME_BYTES")]


def test_a_flood_of_set_up_is_slowed_and_named_and_others_are_served(shared_rig, caplog):
    shared_rig.env["MEMLANE_WORKLOAD"] = "flooder"
    shared_rig.start_sidecar()
    shared_rig.start_replica()
    shared_rig.start("""
        import json, os, socket
        flood = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        flood.connect(os.environ["MEMLANE_SOCKET"])
        hello = {"versions": {"oldest": 1, "newest": 1}, "release": "", "workload": "flooder"}
        flood.send(json.dumps({"type": "hello", **hello}).encode())
        costly = json.dumps({"type": "later", "padding": [0] * 20_000}).encode()
        while True:
            flood.send(costly)
    """)
    eventually(lambda: re.search(r"flooder-\d+ is held to 10%", caplog.text), "the warning")
    assert shared_rig.connect().call("echo", bytes(MIB), timeout=PATIENCE).data == bytes(MIB)


def test_in_a_cluster_a_pod_is_held_to_its_share_whatever_its_quota(shared_rig):
    admin = shared_rig.socket + ".admin"
    command = [sys.executable, "-m", "memlane", "sidecar", "--identity=agent", "--memory=100Mi"]
    command += [f"--socket={shared_rig.socket}", f"--admin-socket={admin}", "--calibration=off"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*command, "--exit-with-stdin"], **pipes) as sidecar,
        ExitStack() as stack,
    ):
        sidecar.stdout.readline()

        def ask(request, body=""):
            stream = stack.enter_context(socket.socket(socket.AF_UNIX))
            stream.settimeout(PATIENCE)
            stream.connect(admin)
            head = f"{request} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
            stream.sendall((head + body).encode())
            return stack.enter_context(stream.makefile())

        questions = (json.loads(line) for line in ask("GET /v1/identities") if line[0] == "{")

        def hoard(namespace):
            pod = shared_rig.start("""
                server = memlane.Server("own")
                server.handler("idle")(print)
                server.start()
                client = memlane.connect("own")
                kept = client.empty(10 << 20, "u1")
                try:
                    client.empty(60 << 20, "u1")
                except memlane.QuotaExceeded as error:
                    print(error)
                input()
            """)
            names = dict.fromkeys(["namespace", "pod", "podUid", "workload"], namespace)
            identity = names | {"serviceAccount": "default", "serves": ["own"]}
            question = next(each for each in questions if each["pid"] == pod.pid)
            ask(f"PUT /v1/identities/{question['id']}", json.dumps({"identity": identity}))
            return pod.stdout.readline()

        assert re.search(r"its share of what others leave is 64Mi.*--share", hoard("first"))
        assert "its share of what others leave is 57Mi" in hoard("second")
