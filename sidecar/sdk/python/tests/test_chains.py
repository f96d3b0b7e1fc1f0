"""Calls that take the results of other calls."""

import asyncio
import random
import signal
import zlib

import numpy as np
import pytest
from rig import MIB, PATIENCE, noise

import memlane


def plain(value):
    """A received payload, with its views as values that can be compared."""
    match value:
        case memoryview() | np.ndarray():
            return bytes(value)
        case dict():
            return {key: plain(each) for key, each in value.items()}
        case list() | tuple():
            return type(value)(map(plain, value))
    return value


def test_a_pending_result_is_an_argument_of_every_kind_of_call(client):
    made = client.submit("fill", (3 * MIB, 7))
    expected = zlib.crc32(bytes([7]) * 3 * MIB)
    submitted = client.submit("checksum", made)
    assert (submitted.result().value, submitted.forwarding) == (expected, "server")
    assert client.call("checksum", made).value == expected
    assert [reply.value for reply in client.map("checksum", [made, made])] == [expected] * 2
    nested = client.call("echo", {"in": [(made, 1)], "digest": submitted}).value
    assert (nested["in"][0][0].sum(), nested["digest"]) == (21 * MIB, expected)
    assert made.forwarding is None
    assert zlib.crc32(made.result().data) == expected
    assert client.call("checksum", made).value == expected


def test_a_pipelines_intermediate_results_can_be_collected_after_its_block(client):
    with client.pipeline(depth=3) as pipe:
        jobs = [pipe.submit("echo", "start")]
        for _ in range(20):
            jobs.append(pipe.submit("echo", jobs[-1]))
    assert [job.result().value for job in jobs] == ["start"] * 21


def test_a_chain_can_be_awaited_and_reaches_batches_and_coroutines(client):
    async def main():
        inner = client.submit("echo", 5)
        return await asyncio.gather(client.submit("async_batch", inner), inner)

    outer, inner = asyncio.run(main())
    assert (outer.value, inner.value) == ((5, 1), 5)


def test_the_private_operands_of_a_call_that_waits_are_read_when_it_is_made(running):
    gate, operand = running.gate(), noise(1000)
    with running.connect(chaining=memlane.Chaining(window=0)) as client:
        call = client.submit("echo", [client.submit("wait_regardless", gate.name), operand])
        client.wait_reusable(operand, PATIENCE)
        operand[:] = 0
        gate.open()
        assert plain(call.result().value) == [None, noise(1000).tobytes()]
        assert (call.forwarding, client.chain_counts()["evicted"]) == ("evicted", 1)


def test_a_failure_reaches_every_dependent_call(client):
    root = client.submit("fail", "value")
    left, right = client.submit("echo", root), client.submit("echo", {"x": root})
    for call in (client.submit("echo", [left, right]), right, left, root):
        with pytest.raises(memlane.HandlerError, match="no such frame"):
            call.result()


def test_a_killed_replica_fails_the_chain_with_peer_lost(rig):
    rig.start_sidecar()
    replica, client, gate = rig.start_replica(), rig.connect(), rig.gate()
    calls = [client.submit("wait", gate.name)]
    for _ in range(3):
        calls.append(client.submit("echo", calls[-1]))
    gate.reached()
    rig.start_replica()
    replica.send_signal(signal.SIGKILL)
    for call in reversed(calls):
        with pytest.raises(memlane.PeerLost):
            call.result(PATIENCE)


def test_another_service_gets_a_result_that_is_never_in_the_clients_segments(rig):
    maker = rig.start_all()
    other = rig.start(
        """
        import zlib
        server = memlane.Server("other")
        server.handler("checksum")(lambda request: zlib.crc32(request.value["frame"]))
        server.serve()
        """
    )
    with memlane.connect("other", socket=rig.socket, timeout=PATIENCE) as user:
        call = user.submit("checksum", {"frame": maker.submit("fill", (20 * MIB, 3))})
        assert call.result(PATIENCE).value == zlib.crc32(bytes([3]) * 20 * MIB)
        assert call.forwarding == "sidecar"
        accounts = [each for pod in rig.node.status()["pods"] for each in pod["accounts"]]
        assert "requests" not in [each["account"] for each in accounts]

        def segments(pid):
            with open(f"/proc/{pid}/maps") as maps:
                lines = [line.split() for line in maps if "memfd:" in line]
            return {fields[4] for fields in lines}

        (making,) = set(rig.replicas()) - {other.pid}
        assert segments(making)
        assert not segments(making) & segments(other.pid)


def test_a_future_is_refused_where_no_result_can_stand(client, running):
    with pytest.raises(memlane.InvalidPayload, match="key"):
        client.submit("echo", {(client.submit("echo", 1),): 2})
    server = memlane.Server("front", socket=running.socket)
    server.handler("pass")(lambda _: client.submit("echo", 1))
    with (
        server,
        memlane.connect("front", socket=running.socket) as front,
        pytest.raises(memlane.InvalidPayload, match="pending result"),
    ):
        front.call("pass")
    with pytest.raises(ValueError, match="0 to 64"):
        memlane.Chaining(window=65)


@pytest.mark.parametrize("window", [0, 1, 3, 64])
def test_random_graphs_give_what_calls_made_one_by_one_give(running, window):
    def run(send):
        dice, results = random.Random(window), []
        for number in range(60):
            taken = dice.sample(results[-6:], min(dice.randrange(3), len(results)))
            own = dice.choice([number, str(number), noise(dice.choice([8, 5000]), number)])
            if dice.random() < 0.4:
                results.append(send("echo", {"own": own, "taken": tuple(taken)}))
            else:
                results.append(send("digest", [own, *taken]))
        return results

    with running.connect(chaining=memlane.Chaining(window=window)) as client:
        expected = run(lambda operation, payload: client.call(operation, payload).value)
        assert [plain(call.result().value) for call in run(client.submit)] == plain(expected)


def test_a_result_that_nothing_here_uses_is_not_sent(running, client):
    gate, frame = running.gate(), noise(4 * MIB)
    call = client.submit("wait_regardless", gate.name)
    call = client.submit("digest", client.submit("echo", [call, frame]))
    # It overtakes the chain, and so shows that the replica has all of it.
    expected = client.call("digest", [None, frame]).value
    gate.open()
    assert call.result().value == expected
    assert client.chain_counts()["unfetched"] == 2
