"""Calls over the DSA model, which the sidecar, the client and the server each run."""

import contextlib
import os
import time

import numpy as np
import pytest

import memlane

# Beyond the queues' transfer limit, and no multiple of a page.
ITEMS = (5 << 20) // 4 + 1

QUEUES = {
    "portal": "on",
    "restricted pod": "portal=refused,batch=refused",
    "page faults": "page-faults=0.02,errors=0.01,busy=0.1,max-transfer=65536",
}


def payload(seed):
    return np.random.default_rng(seed).integers(0, 1 << 32, ITEMS, dtype=np.uint32)


def invert(request):
    return memlane.Reply(~request.value, metadata={"engine": str(request.path.engine)})


@pytest.fixture
def on_model(monkeypatch):
    """Starts a sidecar, a server and a client on the model; returns the first and the last."""
    stack = contextlib.ExitStack()

    def start(settings, delivery, *, timeout_ms=120_000, sidecar_settings=None):
        monkeypatch.setenv("MEMLANE_DSA_MODEL", settings)
        monkeypatch.setenv("MEMLANE_DSA_TIMEOUT_MS", str(timeout_ms))
        env = {"MEMLANE_DSA_MODEL": sidecar_settings or settings}
        policy = {"delivery": delivery}
        node = stack.enter_context(memlane.local(policy=policy, calibrate=False, env=env))
        server = memlane.Server("inverter", socket=node.socket)
        server.handler("invert")(invert)
        server.start()
        stack.callback(server.stop)
        client = memlane.connect("inverter", socket=node.socket, timeout=60)
        return node, stack.enter_context(client)

    with stack:
        yield start


def exchange(client, mode, count=8):
    """Returns each reply, having checked its bytes."""
    payloads = [payload(seed) for seed in range(count)]
    if mode == "sync":
        replies = [client.call("invert", each) for each in payloads]
    elif mode == "async":
        futures = [client.submit("invert", each) for each in payloads]
        replies = [future.result() for future in futures]
    else:
        with client.pipeline(depth=4) as pipe:
            jobs = [pipe.submit("invert", each) for each in payloads]
            replies = [pipe.result(job) for job in jobs]
    for sent, reply in zip(payloads, replies, strict=True):
        assert np.array_equal(reply.value, ~sent)
    return replies


def queues(node):
    return node.status()["engine"]["dsa"]["queues"]


every_mode = pytest.mark.parametrize("mode", ["sync", "async", "pipelined"])
both_deliveries = pytest.mark.parametrize("delivery", ["shared", "isolated"])


@every_mode
@both_deliveries
@pytest.mark.parametrize("queue", QUEUES)
def test_default_settings_offload_every_copy_and_name_the_model(on_model, queue, delivery, mode):
    node, client = on_model(QUEUES[queue], delivery)
    replies = exchange(client, mode)

    for reply in replies:
        assert reply.metadata["engine"] == "dsa-model"
        assert (reply.path.engine, reply.path.fallback) == ("dsa-model", None)
        assert reply.path.delivery == delivery
    status = node.status()
    assert status["engine"]["auto"] == status["engine"]["dsa"]["engine"] == "dsa-model"
    requests = status["channels"][0]["traffic"]["requests"]
    assert [path["path"] for path in requests["paths"]] == ["dsa-model"]
    # The sidecar copies only for isolation, and then each request and each reply.
    copied = sum(each["bytes"] for each in queues(node))
    assert copied // (4 * ITEMS) == (2 * len(replies) if delivery == "isolated" else 0)


@every_mode
@both_deliveries
def test_halts_in_the_middle_of_copies_lose_no_byte_and_are_reported(on_model, delivery, mode):
    node, client = on_model("halt-after=3,reset-ms=never", delivery, timeout_ms=10_000)
    replies = exchange(client, mode)

    assert (replies[-1].path.engine, replies[-1].path.fallback) == ("cpu", "dsa-unusable")
    traffic = node.status()["channels"][0]["traffic"]
    reasons = {each["reason"] for flow in traffic.values() for each in flow["fallbacks"]}
    assert "dsa-failed" in reasons


def test_status_gives_a_halted_queues_reason_until_it_is_back(on_model):
    halting = "devices=1,halt-after=1,reset-ms=2000"
    node, client = on_model("on", "isolated", timeout_ms=10_000, sidecar_settings=halting)
    exchange(client, "sync", count=1)

    [queue] = queues(node)
    assert queue["lastFailure"]["reason"] == "the device halted"
    deadline = time.monotonic() + 120
    while queue["state"] != "healthy":
        assert queue["problem"]["code"] == "halted"
        assert time.monotonic() < deadline
        time.sleep(0.05)
        [queue] = queues(node)
    assert exchange(client, "sync", count=1)[0].path.engine == "dsa-model"


@every_mode
@pytest.mark.parametrize("stalling", ["client", "sidecar"])
def test_a_stalled_drain_fails_its_call_and_the_next_goes_by_cpu(on_model, stalling, mode):
    hanging = "devices=1,hang-after=1,reset-ms=never"
    settings = (hanging, "off") if stalling == "client" else ("off", hanging)
    _, client = on_model(settings[0], "isolated", timeout_ms=1000, sidecar_settings=settings[1])

    with pytest.raises(memlane.Unavailable, match="quarantined"):
        exchange(client, mode, count=1)
    assert exchange(client, mode, count=2)[-1].path.engine == "cpu"


def test_a_forked_child_opens_queues_of_its_own(on_model):
    _, client = on_model("on", "shared")
    exchange(client, "sync", count=1)

    if (child := os.fork()) == 0:
        engine = None
        try:
            engine = exchange(client, "sync", count=1)[0].metadata["engine"]
        finally:
            os._exit(0 if engine == "dsa-model" else 1)
    assert os.waitpid(child, 0) == (child, 0)
    assert exchange(client, "sync", count=1)[0].metadata["engine"] == "dsa-model"


def test_asking_for_dsa_where_there_is_none_says_so(on_model, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMLANE_DSA_SYSFS", str(tmp_path))
    node, client = on_model("off", "shared")

    assert client.call("invert", payload(0), engine="dsa").metadata["engine"] == "cpu"
    status = node.status()
    assert "no DSA device" in status["engine"]["dsa"]["problem"]["reason"]
    [fallback] = status["channels"][0]["traffic"]["requests"]["fallbacks"]
    assert fallback["reason"] == "no-dsa"


def test_a_misspelt_setting_shows_in_status_and_on_each_call(on_model):
    node, client = on_model("page-fault=0.1", "shared")

    assert exchange(client, "sync", count=1)[0].path.fallback == "dsa-unusable"
    assert "MEMLANE_DSA_MODEL" in node.status()["engine"]["dsa"]["problem"]["reason"]
