"""The three modes, and what a call says about itself."""

import concurrent.futures
import gc
import itertools
import os
import time
import weakref
import zlib

import numpy as np
import pytest
from rig import MIB, eventually, noise

import memlane

MODES = ["sync", "async", "pipelined"]


def test_a_request_says_how_it_travelled(running, client):
    seen = client.call("describe", noise(4 * MIB), engine="cpu", cache_injection=False).value
    assert seen["delivery"] == running.delivery
    assert seen["copies"] == {"shared": 1, "isolated": 2}[running.delivery]
    assert (seen["engine"], seen["inline"], seen["fallback"]) == ("cpu", False, None)
    assert client.call("describe", b"small").value["inline"]


def test_a_handler_sees_the_caller_deadline_and_metadata(running, client):
    before = time.monotonic()
    seen = client.call("describe", b"", timeout=100, metadata={"trace": "caf\xe9"}).value
    assert before + 100 <= seen["deadline"] <= time.monotonic() + 100
    assert (seen["operation"], seen["metadata"]) == ("describe", {"trace": "caf\xe9"})
    (pod,) = [pod for pod in running.node.status()["pods"] if os.getpid() in pod["pids"]]
    assert seen["caller"] == (pod["namespace"], pod["name"])
    assert client.call("describe", b"").value["deadline"] is None


def test_a_reply_can_carry_metadata(client):
    reply = client.call("labelled", 5, metadata={"a": "b"})
    assert (reply.value, reply.metadata) == (5, {"a": "b"})


def test_arguments_override_the_policy_in_every_mode(shared_rig):
    client = shared_rig.start_all({"cacheInjection": "never"})
    for mode in MODES:
        for choice, injected in [(None, False), (True, True), ("always", True), ("auto", False)]:
            (seen,) = client.map("describe", [noise(4 * MIB)], mode=mode, cache_injection=choice)
            assert seen.value["cache_injection"] == injected
        (seen,) = client.map("describe", [noise(64 * MIB)], mode=mode, engine="gpu")
        assert seen.value["engine"] == "cpu"
        assert seen.value["fallback"]


@pytest.mark.parametrize(
    ("arguments", "error", "advice"),
    [
        ({"metadata": {"a": 1}}, memlane.InvalidPayload, "strings to strings"),
        ({"metadata": {"a": "x" * 9000}}, memlane.InvalidPayload, "in the payload"),
        ({"engine": "fpga"}, ValueError, "fpga.*cpu"),
        ({"cache_injection": "yes"}, ValueError, "always"),
        ({"timeout": float("nan")}, ValueError, "give seconds"),
    ],
)
def test_a_bad_argument_names_the_choices(client, arguments, error, advice):
    with pytest.raises(error, match=advice):
        client.call("echo", 1, **arguments)


def test_a_call_past_its_deadline_fails_and_its_handler_is_told(running, client):
    gate = running.gate()
    with pytest.raises(memlane.DeadlineExceeded, match="longer timeout"):
        client.call("wait", gate.name, timeout=0.5)
    eventually(lambda: gate.marks("cancelled") == gate.marks("entered"))
    assert client.call("echo", 1, timeout=float("inf")).value == 1


def test_a_result_that_times_out_leaves_the_call_running(running, client):
    gate = running.gate()
    future = client.submit("wait", gate.name)
    with pytest.raises(TimeoutError, match="goes on"):
        future.result(timeout=0.05)
    assert not future.done()
    gate.open()
    assert future.result() is future.result()
    assert future.done()
    assert not future.cancel()


def test_the_timeout_of_submit_is_the_deadline_of_the_call(running, client):
    with pytest.raises(memlane.DeadlineExceeded, match="deadline"):
        client.submit("wait", running.gate().name, timeout=0.05).result()


def test_cancelling_a_future_tells_its_handler(running, client):
    gate = running.gate()
    future = client.submit("wait", gate.name)
    gate.reached()
    assert future.cancel()
    with pytest.raises(memlane.Cancelled):
        future.result()
    eventually(lambda: gate.marks("cancelled"))


def test_a_dropped_future_still_runs_with_its_dropped_source(client):
    client.submit("keep", noise(32 * MIB))
    gc.collect()
    assert eventually(lambda: client.call("release").value) == [zlib.crc32(noise(32 * MIB))]


def test_a_source_is_let_go_once_its_call_is_answered(client):
    for send in (client.call, lambda *arguments: client.submit(*arguments).result()):
        source = noise(16 * MIB)
        alive = weakref.ref(source)
        send("checksum", source)
        del source
        assert alive() is None


def test_closing_a_client_cancels_its_calls(running, client):
    future = client.submit("wait", running.gate().name)
    client.close()
    for attempt in (future.result, lambda: client.call("echo"), lambda: client.empty(1)):
        with pytest.raises(memlane.Cancelled, match="client was closed"):
            attempt()


def test_threads_share_a_client_and_a_future(running, client):
    def converse(seed):
        sources = [noise(size, seed) for size in (10, 5000, MIB)] * 15
        return all(client.call("checksum", each).value == zlib.crc32(each) for each in sources)

    gate = running.gate()
    future = client.submit("wait", gate.name)
    with concurrent.futures.ThreadPoolExecutor(10) as threads:
        waiters = [threads.submit(future.result) for _ in range(4)]
        assert all(threads.map(converse, range(6)))
        gate.open()
    assert all(waiter.result() is future.result() for waiter in waiters)


def test_a_pipeline_keeps_at_most_its_depth_unanswered(running, client):
    gate = running.gate()
    with client.pipeline(depth=3) as pipe:
        jobs = [pipe.submit("async_wait", gate.name) for _ in range(3)]
        gate.reached(3)
        with pytest.raises(memlane.DeadlineExceeded, match="3 earlier calls"):
            pipe.submit("async_wait", gate.name, timeout=0.1)
        gate.open()
    assert all(job.done() for job in jobs)
    assert len(gate.marks("entered")) == 3


def test_pipelined_results_are_collected_in_any_order_even_after_the_block(client):
    sources = [noise(3 * MIB, seed) for seed in range(12)]
    with client.pipeline(depth=4) as pipe:
        jobs = [pipe.submit("checksum", source) for source in sources]
    assert [pipe.result(job).value for job in jobs[::-1]] == [*map(zlib.crc32, sources[::-1])]


def test_an_exception_cancels_a_pipeline(running, client):
    pipe = client.pipeline()
    job = pipe.submit("wait", running.gate().name)
    with pytest.raises(KeyError), pipe:
        raise KeyError
    with pytest.raises(memlane.Cancelled):
        job.result()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("in_place", [False, True], ids=["private", "in place"])
def test_map_over_a_generator_that_refills_one_buffer(client, mode, in_place):
    buffer = (client.empty if in_place else np.empty)(8 * MIB, np.uint8)

    def refill():
        for value in range(12):
            buffer[:] = value
            yield buffer
        buffer[:] = 255

    replies = [reply.value for reply in client.map("pause", refill(), mode=mode)]
    assert replies == [zlib.crc32(bytes([value]) * buffer.size) for value in range(12)]


@pytest.mark.parametrize("mode", MODES)
def test_map_yields_the_replies_before_a_failure(client, mode):
    replies = client.map("echo", [1, 2, object(), 4], mode=mode)
    assert [next(replies).value, next(replies).value] == [1, 2]
    with pytest.raises(memlane.InvalidPayload):
        next(replies)


def test_map_yields_a_reply_without_waiting_for_slow_payloads_to_fill_its_window(client):
    frames = iter(range(3000))
    replies = client.map("echo", (time.sleep(0.01) or frame for frame in frames), depth=3000)
    assert [next(replies).value for _ in range(3)] == [0, 1, 2]
    assert next(frames, None) is not None


def test_abandoning_map_cancels_the_calls_under_way(running, client):
    first, later = running.gate(), running.gate()
    first.open()
    replies = client.map("wait", [first.name, *[later.name] * 9], depth=3)
    next(replies)
    later.reached(2)
    del replies
    eventually(lambda: len(later.marks("cancelled")) == 2)


def test_map_follows_a_live_policy(shared_rig):
    client = shared_rig.start_all()

    def read_ahead():
        items = iter(range(100))
        next(client.map("echo", items))
        return next(items)

    for mode, expected in [("sync", 1), ("async", 2), ("pipelined", 7)]:
        shared_rig.node.set_policy({"mode": mode, "pipelineDepth": 7})
        eventually(lambda expected=expected: read_ahead() == expected, f"{mode} mode")


def test_a_running_map_follows_the_policy_and_keeps_its_order(shared_rig):
    client = shared_rig.start_all()
    sent, answered = [], []
    replies = client.map("echo", (sent.append(n) or n for n in itertools.count()))

    def unanswered():
        answered.append(next(replies).value)
        return len(sent) - len(answered)

    for mode, expected in [("pipelined", 6), ("sync", 0), ("async", 1)]:
        shared_rig.node.set_policy({"mode": mode, "pipelineDepth": 7})
        # Twice, because a window passes through every size as it shrinks.
        eventually(lambda n=expected: unanswered() == unanswered() == n, f"{mode} mode")
    assert answered == sent[: len(answered)]


def test_map_and_pipeline_check_their_arguments_at_once(client):
    with pytest.raises(ValueError, match="use 'sync'"):
        client.map("echo", [], mode="fast")
    with pytest.raises(ValueError, match="at least one"):
        client.pipeline(depth=0)
