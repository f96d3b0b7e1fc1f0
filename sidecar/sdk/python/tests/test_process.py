"""The interpreter around the SDK: imports, signals, fork and exit."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rig import PATIENCE, eventually


def test_importing_memlane_imports_nothing_heavy(shared_rig):
    code = "import sys; print({'numpy', 'torch', 'pyarrow', 'asyncio'} & {*sys.modules})"
    assert shared_rig.run(code) == "set()"


def test_the_command_line_explains_itself():
    def run(*arguments):
        command = [sys.executable, "-m", "memlane", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert (run("nonsense").returncode, run("--help").returncode) == (2, 0)
    assert "--memory" in run("sidecar", "--help").stdout


@pytest.mark.parametrize(
    ("wait", "cancels"),
    [
        ("client.call('wait', gate)", True),
        ("client.submit('wait', gate).result()", False),
        ("list(client.map('wait', [gate]))", True),
        ("with client.pipeline(1) as p: jobs = p.submit('wait', gate), p.submit('echo')", False),
        ("with client.pipeline(1) as p: job = p.submit('wait', gate)", True),
        ("client.submit('wait', (gate, source)); client.wait_reusable(source)", False),
        ("client.submit('wait', gate); memlane.connect('absent', timeout=None)", False),
        ("asyncio.run(asyncio.wait_for(client.submit('wait', gate), 100))", True),
    ],
    ids=["call", "result", "map", "window", "flush", "reusable", "connect", "await"],
)
def test_ctrl_c_ends_a_wait_and_the_client_goes_on(shared_rig, wait, cancels):
    shared_rig.start_sidecar()
    shared_rig.start_replica(threads=2)
    gate = shared_rig.gate()
    caller = shared_rig.start(f"""
        import asyncio, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client, gate = memlane.connect("replica"), {gate.name!r}
        source = client.empty(4096)
        try:
            {wait}
        except KeyboardInterrupt:
            print(client.call("echo", "interrupted").value)
        input()
    """)
    gate.reached()
    eventually(lambda: is_asleep(caller.pid))
    caller.send_signal(signal.SIGINT)
    assert caller.stdout.readline() == "interrupted\n"
    if cancels:
        eventually(lambda: gate.marks("cancelled"))


def is_asleep(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "S"


FORKING = """
    import asyncio, os, sys, threading, warnings, zlib
    import numpy as np
    from rig import noise
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    client = memlane.connect("replica")

    def in_child(check):
        if (pid := os.fork()) == 0:
            check()
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0

    def works():
        source = noise(4 << 20, os.getpid())
        assert client.call("checksum", source).value == zlib.crc32(source)
        future = asyncio.wait_for(client.submit("pause", source), 30)
        assert asyncio.run(future).value == zlib.crc32(source)
"""


def test_a_forked_child_reconnects_and_leaves_the_parent_working(running):
    running.run(f"""{FORKING}
    works()
    in_child(lambda: (works(), in_child(works)))
    works()
    """)


def test_forking_while_other_threads_call_hangs_nobody(running):
    running.run(f"""{FORKING}
    def call_for_ever():
        while True:
            client.submit("checksum", bytes(2 << 20)).result()

    works()
    threading.Thread(target=call_for_ever, daemon=True).start()
    for _ in range(8):
        in_child(works)
    """)


def test_inherited_memory_is_readable_and_refuses_writes(running):
    running.run(f"""{FORKING}
    array, reply = client.empty(1 << 20), client.call("echo", noise(1 << 20))
    future = client.submit("echo")
    array[:] = 5
    # Enough come and go for the record of them to be tidied several times.
    kept = [[client.empty(8, "uint8") for _ in range(7)][0] for _ in range(70)]

    def check():
        global array, reply
        assert not any(each.flags.writeable for each in kept)
        assert not array.flags.writeable and array.min() == 5
        assert bytes(reply.value) == bytes(noise(1 << 20))
        assert client.call("echo", array).value.max() == 5
        try:
            future.result()
        except memlane.Unavailable as error:
            assert "forked" in str(error)
        else:
            raise AssertionError("the child took its parent's reply")
        del array, reply

    in_child(check)
    array[:] = 6
    assert bytes(reply.value) == bytes(noise(1 << 20)) and future.result().value is None
    """)


def test_the_allocator_gives_a_forked_child_its_own_memory(running):
    running.run(f"""{FORKING}
    def check():
        inherited.clear()
        works()
        placed = allocator.placed
        assert np.full(1 << 20, 2).sum() == 2 << 20 and allocator.placed == placed + 1

    with client.allocator(threshold=8 << 20) as allocator:
        inherited = [np.ones(1 << 20)]
        in_child(check)
    assert inherited[0].sum() == 1 << 20
    """)


def test_a_handlers_forked_child_obeys_sigterm(shared_rig):
    shared_rig.start_sidecar()
    shared_rig.start("""
        import multiprocessing, time
        server = memlane.Server("replica")

        @server.handler("fork")
        def fork(request):
            context = multiprocessing.get_context("fork")
            started = context.Event()
            child = context.Process(target=lambda: (started.set(), time.sleep(40)))
            child.start()
            started.wait()
            child.terminate()
            child.join()
            return child.exitcode

        server.serve()
    """)
    assert shared_rig.connect().call("fork", timeout=PATIENCE).value == -signal.SIGTERM


@pytest.mark.parametrize("operation", ["echo", "sleep", "async"])
def test_the_interpreter_exits_cleanly_under_live_servers_and_callers(rig, operation):
    rig.start_sidecar()
    rig.start_replica()
    rig.run(f"""
        import asyncio, collections, threading, time
        import numpy as np
        server = memlane.Server("own", threads=2)
        server.handler("echo")(lambda request: request.value)
        server.handler("sleep")(lambda request: [time.sleep(0.001) for _ in iter(int, 1)])
        server.handler("async")(lambda request: asyncio.sleep(1000))
        server.start()
        pending = memlane.connect("own").submit({operation!r})

        class Slow(dict):
            def items(self):
                return [(time.sleep(0.0005), np.ones(9999))]

        def call_for_ever(payload, client=memlane.connect("replica")):
            while True:
                client.call("echo", payload).value

        for payload in (b"x", np.ones(1 << 20), Slow()):
            threading.Thread(target=call_for_ever, args=(payload,), daemon=True).start()
        time.sleep(0.1)
    """)
