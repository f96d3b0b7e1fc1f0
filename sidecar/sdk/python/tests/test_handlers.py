"""Handlers, and the life of a server."""

import signal
import subprocess
import threading

import pytest
from rig import MIB, PATIENCE, SERVICE, eventually, eventually_raises, noise

import memlane


@pytest.mark.parametrize("operation", ["fail", "async_fail"])
@pytest.mark.parametrize(("kind", "name"), [("value", "ValueError"), ("exit", "SystemExit")])
def test_an_exception_reaches_the_caller_with_its_traceback(client, operation, kind, name):
    with pytest.raises(
        memlane.HandlerError, match=f"raised {name}: no such frame: caf\xe9"
    ) as raised:
        client.call(operation, kind)
    assert 'replica.py", line' in str(raised.value)
    assert client.call("echo", 1).value == 1


def test_an_unknown_operation_lists_the_known_ones(client):
    with pytest.raises(memlane.UnknownOperation, match=r"no operation 'ehco'.*'echo'"):
        client.call("ehco")


def test_a_reply_that_cannot_be_sent_blames_the_handler(client):
    with pytest.raises(memlane.InvalidPayload, match="handler of 'unsendable' returned"):
        client.call("unsendable")


def test_threads_run_handlers_at_once(running, client):
    gate = running.gate()
    futures = [client.submit("wait", gate.name) for _ in range(4)]
    gate.reached(4)
    gate.open()
    assert {future.result().value for future in futures} == {*running.replicas()}


def test_async_handlers_run_at_once_on_one_thread(rig):
    client, gate = rig.start_all(threads=1), rig.gate()
    futures = [client.submit("async_wait", gate.name) for _ in range(20)]
    gate.reached(20)
    assert client.call("echo", 1).value == 1
    gate.open()
    assert {future.result().value for future in futures} == {*rig.replicas()}


def test_a_lone_busy_thread_sees_that_its_call_was_cancelled(rig):
    client, gate = rig.start_all(threads=1), rig.gate()
    future = client.submit("wait", gate.name)
    gate.reached()
    future.cancel()
    eventually(lambda: gate.marks("cancelled"))


@pytest.mark.parametrize("operation", ["batch", "async_batch"])
def test_a_batch_handler_takes_the_waiting_requests_together(shared_rig, operation):
    client, gate = shared_rig.start_all(), shared_rig.gate()
    client.submit("wait", gate.name)
    gate.reached()
    futures = [client.submit(operation, value) for value in (0, 1, -2, 3, 4, 5)]
    gate.open()
    with pytest.raises(memlane.HandlerError, match="ValueError: negative"):
        futures.pop(2).result()
    assert [future.result().value for future in futures] == [(0, 4), (1, 4), (3, 4), (4, 2), (5, 2)]


def test_a_batch_of_the_wrong_length_fails_its_calls(client):
    with pytest.raises(memlane.HandlerError, match="0 results for 1 requests"):
        client.call("short_batch")


@pytest.mark.parametrize("operation", ["describe", "async_describe"])
def test_each_request_is_released_before_its_reply(shared_rig, operation):
    client, source = shared_rig.start_all(), noise(4 * MIB)
    assert len({client.call(operation, source).value["address"] for _ in range(50)}) == 1


@pytest.mark.parametrize("operation", ["fail", "async_fail", "unknown"])
def test_a_failed_request_is_released_before_its_error(shared_rig, operation):
    client = shared_rig.start_all()
    source = client.empty(MIB, "uint8")
    with pytest.raises(memlane.Error):
        client.call(operation, source)
    client.wait_reusable(source, timeout=0)


def test_stop_drains_and_the_server_can_start_again(rig):
    rig.start_sidecar()
    server, entered, leave = (
        memlane.Server(SERVICE, socket=rig.socket),
        *(threading.Event() for _ in "12"),
    )
    server.handler("slow")(lambda request: entered.set() or (leave.wait() and request.value))
    for _ in range(2):
        entered.clear()
        leave.clear()
        with server:
            client = rig.connect()
            futures = [client.submit("slow", value) for value in range(5)]
            entered.wait()
            threading.Timer(0.1, leave.set).start()
        assert [future.result().value for future in futures] == [*range(5)]
        eventually(lambda: not rig.replicas())


def test_stop_gives_up_on_a_handler_after_its_timeout(rig):
    rig.start_sidecar()
    server, entered, leave = (
        memlane.Server(SERVICE, socket=rig.socket),
        *(threading.Event() for _ in "12"),
    )
    server.handler("stuck")(lambda request: entered.set() or leave.wait())
    server.start()
    future = rig.connect().submit("stuck")
    entered.wait()
    server.stop(timeout=0.05)
    with pytest.raises(memlane.PeerLost):
        future.result()
    leave.set()


def test_a_handler_can_stop_its_own_server(shared_rig):
    shared_rig.start_sidecar()
    process = shared_rig.start("""
        import signal
        before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        server = memlane.Server("replica")
        server.handler("quit")(lambda request: server.stop() or "bye")
        server.serve()
        assert before == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    """)
    assert shared_rig.connect().call("quit").value == "bye"
    assert process.wait(PATIENCE) == 0


def test_a_second_signal_stops_a_server_that_cannot_drain(shared_rig):
    shared_rig.start_sidecar()
    replica, gate = shared_rig.start_replica(), shared_rig.gate()
    future = shared_rig.connect().submit("wait_regardless", gate.name)
    gate.reached()
    replica.send_signal(signal.SIGINT)
    eventually(lambda: shared_rig.node.status()["services"][0]["replicas"][0]["draining"])
    assert not future.done()
    replica.send_signal(signal.SIGINT)
    assert replica.wait(PATIENCE) == 0
    with pytest.raises(memlane.PeerLost):
        future.result()


def test_serve_says_why_it_waits_and_returns_on_sigterm(shared_rig):
    process = shared_rig.start("import replica; replica.build(1).serve()", stderr=subprocess.PIPE)
    assert (
        f"waits for the sidecar: no sidecar answers at {shared_rig.socket}"
        in process.stderr.readline()
    )
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_misusing_a_server_names_the_remedy(shared_rig):
    server = memlane.Server(SERVICE, socket=shared_rig.socket)
    with pytest.raises(RuntimeError, match="no handler"):
        server.start()
    with pytest.raises(TypeError, match="name of the operation"):
        server.handler(repr)
    server.handler("a")(repr)
    with pytest.raises(ValueError, match="already has a handler"):
        server.handler("a")(repr)
    eventually_raises(memlane.Unavailable, "memlane up", server.start, timeout=0.1)
    shared_rig.start_sidecar()
    with server:
        with pytest.raises(RuntimeError, match="before starting"):
            server.handler("b")(repr)
        with pytest.raises(RuntimeError, match="already running"):
            server.start()
