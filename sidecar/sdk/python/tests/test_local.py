"""The private sidecar."""

import os
import signal
from pathlib import Path

import pytest
from rig import eventually, is_running

import memlane


def test_a_private_sidecar_reports_its_status_and_leaves_nothing():
    with memlane.local(memory="256Mi", calibrate=False) as node:
        status = node.status()
        assert (status["pid"], status["socket"]) == (node.pid, node.socket)
        assert (status["version"], status["pool"]["limitBytes"]) == (memlane.__version__, 256 << 20)
        assert "numpy" not in Path(f"/proc/{node.pid}/maps").read_text()
    assert not is_running(node.pid)
    assert not Path(node.socket).parent.exists()
    with pytest.raises(memlane.Unavailable, match="does not answer"):
        node.status()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"memory": "lots"}, "lots"),
        ({"policy": {"delivry": "shared"}}, "delivry.*delivery"),
        ({"hugepages": "yes"}, "required"),
    ],
)
def test_a_sidecar_that_cannot_start_says_why(arguments, cause):
    with pytest.raises(memlane.Unavailable, match=cause):
        memlane.local(**arguments)


def test_a_bad_live_policy_is_refused(shared_rig):
    with pytest.raises(ValueError, match="pipelined"):
        shared_rig.start_sidecar().set_policy({"mode": "fast"})


def test_the_sidecar_ends_with_a_killed_parent_despite_its_forked_child(shared_rig):
    parent = shared_rig.start("""
        import os, warnings
        warnings.simplefilter("ignore")
        node = memlane.local(calibrate=False, policy={"mode": "sync"})
        if os.fork():
            print(node.pid, node.socket)
        os.read(0, 1)
    """)
    pid, socket = parent.stdout.readline().split()
    parent.kill()
    eventually(lambda: not is_running(int(pid)))
    assert not Path(socket).parent.exists()


def test_a_forked_child_that_exits_leaves_the_sidecar_running(shared_rig):
    shared_rig.run("""
        import os, sys, warnings
        warnings.filterwarnings("ignore", ".*fork")
        with memlane.local(calibrate=False, hugepages="off") as node:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            assert node.status()["pid"] == node.pid
    """)


def test_ctrl_c_in_the_terminal_spares_the_sidecar(shared_rig):
    code = """
        import signal
        signal.signal(signal.SIGINT, lambda *_: None)
        node = memlane.local(calibrate=False)
        print()
        input()
        print(node.status()["pid"] == node.pid)
    """
    parent = shared_rig.start(code, start_new_session=True)
    parent.stdout.readline()
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate("\n")[0] == "True\n"


def test_a_whole_program_prints_nothing(shared_rig):
    output = shared_rig.run("""
        import time
        with memlane.local(calibrate=False, hugepages="off") as node:
            server = memlane.Server("adder", socket=node.socket)
            server.handler("add")(lambda request: sum(request.value))
            with server, memlane.connect("adder", socket=node.socket) as client:
                reply = client.call("add", [1, 2])
        time.sleep(0.2)
        print(reply.value)
    """)
    assert output == "3"
