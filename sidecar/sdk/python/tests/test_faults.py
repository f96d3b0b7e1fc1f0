"""Processes that die, drain, arrive late and come back."""

import concurrent.futures
import contextlib
import os
import threading
import zlib

import pytest
from rig import MIB, PATIENCE, eventually, eventually_raises, noise

import memlane


class Traffic:
    """Threads that call without pause, and check every reply."""

    def __init__(self, client, tolerated):
        self.answered, self.errors, self.stopping = 0, [], threading.Event()
        self._client, self._tolerated = client, tolerated

    def run(self, size):
        source = noise(size, size)
        while not self.stopping.is_set():
            try:
                reply = self._client.call("echo", source, timeout=PATIENCE)
            except self._tolerated as error:
                self.errors.append(error)
                continue
            assert zlib.crc32(reply.data) == zlib.crc32(source)
            del reply
            self.answered += 1

    def flows(self):
        goal = self.answered + 60
        eventually(lambda: self.answered >= goal or self.stopping.is_set(), "calls to be answered")


@contextlib.contextmanager
def traffic(client, tolerated=()):
    load = Traffic(client, tolerated)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        callers = [threads.submit(load.run, size) for size in (64, 100_000, 3 * MIB)]
        for caller in callers:
            caller.add_done_callback(lambda _: load.stopping.set())
        try:
            load.flows()
            yield load
            load.flows()
        finally:
            load.stopping.set()
    for caller in callers:
        caller.result()


def test_a_killed_server_fails_its_calls_and_the_next_reaches_another_replica(rig):
    rig.start_sidecar()
    replicas = {replica.pid: replica for replica in (rig.start_replica(), rig.start_replica())}
    client, gate = rig.connect(), rig.gate()
    future = client.submit("wait", (gate.name, noise(4 * MIB)))
    replicas.pop(*gate.reached()).kill()
    with pytest.raises(memlane.PeerLost):
        future.result(PATIENCE)
    assert {client.call("pid", noise(MIB)).value for _ in range(5)} == {*replicas}
    assert len(gate.marks("entered")) == 1


def test_views_outlive_a_killed_server_and_sidecar(rig):
    rig.start_sidecar()
    replica = rig.start_replica()
    view = rig.connect().call("echo", noise(8 * MIB)).value
    replica.kill()
    replica.wait()
    rig.kill_sidecar()
    assert zlib.crc32(view) == zlib.crc32(noise(8 * MIB))


def start_caller(rig, operation):
    caller = rig.start(f"""
        from rig import noise
        client = memlane.connect("replica")
        client.call({operation!r}, noise(16 << 20))
        print()
        input()
    """)
    caller.stdout.readline()
    return caller


def test_a_killed_clients_memory_comes_back(rig):
    rig.start_sidecar()
    rig.start_replica()
    caller = start_caller(rig, "echo")
    assert rig.pool()["usedBytes"] >= 32 * MIB
    caller.kill()
    eventually(lambda: rig.pool()["usedBytes"] == 0)


def test_a_killed_clients_memory_stays_while_the_server_views_it(rig):
    client = rig.start_all()
    caller = start_caller(rig, "keep")
    caller.kill()
    eventually(lambda: rig.pool()["retiredBytes"] >= 16 * MIB and not rig.held_by(caller.pid))
    assert rig.held_by(*rig.replicas()) >= 16 * MIB
    assert client.call("release").value == [zlib.crc32(noise(16 * MIB))]
    eventually(lambda: rig.pool()["usedBytes"] == 0)


def test_a_killed_client_cancels_its_async_handler(rig):
    rig.start_all()
    gate = rig.gate()
    caller = rig.start(f"memlane.connect('replica').call('async_wait', {gate.name!r})")
    gate.reached()
    caller.kill()
    eventually(lambda: gate.marks("cancelled"))


def test_a_rolling_restart_loses_no_call(rig):
    rig.start_sidecar()
    old = rig.start_replica(threads=2)
    with traffic(rig.connect()) as load:
        for _ in range(3):
            new = rig.start_replica(threads=2)
            old.terminate()
            assert old.wait(PATIENCE) == 0
            load.flows()
            old = new


@pytest.mark.parametrize("operation", ["wait", "async_wait"])
def test_sigterm_answers_running_and_queued_calls(rig, operation):
    rig.start_sidecar()
    replica, gate = rig.start_replica(), rig.gate()
    client = rig.connect()
    futures = [client.submit(operation, (gate.name, noise(5000))) for _ in range(8)]
    gate.reached()
    replica.terminate()
    eventually(lambda: rig.node.status()["services"][0]["replicas"][0]["draining"])
    gate.open()
    assert [future.result().value for future in futures] == [replica.pid] * 8
    assert replica.wait(PATIENCE) == 0


def test_a_new_replica_gets_traffic(rig):
    client = rig.start_all()
    newcomer = rig.start_replica()
    eventually(lambda: client.call("pid").value == newcomer.pid)


def test_clients_and_servers_may_start_before_the_sidecar(rig):
    rig.start_replica(wait=False)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        connecting = threads.submit(rig.connect)
        assert not concurrent.futures.wait([connecting], timeout=0.5).done
        rig.start_sidecar()
        assert connecting.result().call("echo", 1).value == 1


def test_connecting_says_whether_the_sidecar_or_the_replica_is_missing(shared_rig):
    def says(words):
        eventually_raises(memlane.Unavailable, words, shared_rig.connect, timeout=0.3)

    with pytest.raises(memlane.Unavailable, match="no sidecar"):
        shared_rig.connect(timeout=1e-6)
    says("no sidecar answers.*memlane up")
    shared_rig.start_sidecar()
    says("no replica of default/replica")


def test_shared_channels_lose_no_call_when_the_sidecar_is_killed(shared_rig, caplog):
    with traffic(shared_rig.start_all(threads=2)) as load:
        shared_rig.kill_sidecar()
        load.flows()
        eventually(lambda: "lost the sidecar" in caplog.text, "a warning")
        shared_rig.start_sidecar()


def test_calls_complete_or_fail_with_a_typed_error_when_the_sidecar_is_killed(rig):
    client = rig.start_all(threads=2)
    with traffic(client, tolerated=(memlane.PeerLost, memlane.Unavailable)) as load:
        for _ in range(3):
            rig.kill_sidecar()
            rig.start_sidecar()
            load.flows()


def test_accounting_is_right_after_the_sidecar_returns(rig):
    client = rig.start_all()
    held = [client.empty(32 * MIB, "uint8"), client.call("zeros", 16 * MIB)]
    rig.kill_sidecar()
    rig.start_sidecar()
    eventually(lambda: rig.held_by(os.getpid()) >= 32 * MIB and rig.pool()["usedBytes"] >= 48 * MIB)
    assert client.call("echo", noise(MIB), timeout=PATIENCE).value.size == MIB
    held.clear()
    client.close()
    eventually(lambda: rig.pool()["usedBytes"] == 0)
