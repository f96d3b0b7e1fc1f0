"""Bulk operations and the offloading cache, from Python."""

import asyncio
import gc
import random
import weakref

import numpy as np
import pytest
from rig import MIB, PATIENCE, eventually, eventually_raises, noise

import memlane


@pytest.fixture(scope="module")
def node():
    with memlane.local(memory="1Gi", calibrate=False) as node:
        yield node


@pytest.fixture
def bulk(node):
    return memlane.Bulk(socket=node.socket, timeout=PATIENCE)


@pytest.fixture
def cache(node):
    return memlane.Cache(socket=node.socket, timeout=PATIENCE)


@pytest.mark.parametrize("size", [0, 48, 10 * MIB])
def test_each_operation_matches_numpy(bulk, size):
    source = noise(size)
    first, second, swapped, filled = (np.zeros(size, np.uint8) for _ in range(4))
    bulk.dualcast(first, second, source)
    bulk.swap_bytes(swapped, first, 4)
    bulk.fill(filled, b"\x01\x02")
    assert bulk.compare(second, source).result() is None
    bulk.move(second[1:], second[:-1])
    for array in (second, swapped, filled):
        bulk.track(array).wait()
    assert np.array_equal(second[1:], source[:-1])
    assert np.array_equal(swapped.view("<u4"), source.view(">u4"))
    assert np.array_equal(filled.view("<u2"), np.full(size // 2, 0x0201))
    head = bulk.crc32c(source[: size // 3]).result()
    assert bulk.crc32c(first[size // 3 :], head).result() == bulk.crc32c(source).result()


def test_regions_give_the_result_of_program_order(bulk):
    rng, size = random.Random(5), 24 * MIB
    model = bytearray(noise(size))
    region = bulk.buffer(size)
    region.write(0, model)
    for _ in range(12):
        length = rng.randrange(size // 2)
        to, source = (rng.randrange(size - length) for _ in range(2))
        bulk.move(region[to : to + length], region[source : source + length])
        model[to : to + length] = model[source : source + length]
        for side in (to, source) * 4:
            at, data = side + rng.randrange(length - 8), rng.randbytes(8)
            region.write(at, data)
            model[at : at + 8] = data
            assert region.read(max(at - 4, 0), 12) == model[max(at - 4, 0) :][:12]
    assert bytes(region) == model


def test_the_sidecar_copies_a_request_and_a_region_can_be_sent(shared_rig):
    client = shared_rig.start_all()
    bulk = memlane.Bulk(socket=shared_rig.socket)
    reply = client.call("echo", noise(MIB)).value
    copying = bulk.sidecar.copy(reply)
    copy = copying.result()
    assert (copy.writable, copying.engine, copying.fallback) == (False, "cpu", None)
    assert not np.frombuffer(copy, np.uint8).flags.writeable
    assert bytes(client.call("echo", copy).value) == noise(MIB).tobytes()
    assert [bytes(twin) for twin in bulk.sidecar.dualcast(copy[:2]).result()] == [
        copy.read(0, 2)
    ] * 2
    assert bytes(bulk.sidecar.swap_bytes(copy[:2], 2).result()) == copy.read(0, 2)[::-1]
    assert bytes(bulk.sidecar.fill(3, 65).result()) == b"AAA"
    assert bulk.sidecar.compare(copy, reply).result() is None
    assert bulk.sidecar.crc32c(copy).result() == bulk.crc32c(reply).result()


def test_the_dsa_model_does_all_but_the_byte_swap(shared_rig):
    shared_rig.env["MEMLANE_DSA_MODEL"] = "on"
    shared_rig.start_sidecar({"offloadThreshold": "4Ki"})
    assert (
        shared_rig.run("""
        bulk = memlane.Bulk()
        a, b = bulk.buffer(9 << 20), bulk.buffer(9 << 20)
        done = [bulk.fill(a, b"xy"), bulk.copy(b, a), bulk.compare(a, b), bulk.crc32c(b),
                bulk.sidecar.copy(a), bulk.swap_bytes(b, b, 2)]
        results = [operation.result() for operation in done]
        assert results[2:4] == [None, bulk.using(engine="cpu").crc32c(results[4]).result()]
        print(*(operation.fallback or operation.engine for operation in done), b.read(0, 2))
    """)
        == "dsa-model " * 5 + "dsa-unsupported b'yx'"
    )


def test_an_operation_can_be_awaited_and_keeps_its_arrays_only_while_it_runs(bulk):
    source, destination = noise(16 * MIB), np.empty(16 * MIB, np.uint8)
    gone = weakref.ref(source)
    copying = bulk.copy(destination, source)
    del source

    async def wait():
        return await copying

    assert asyncio.run(wait()) is None
    assert copying.done()
    assert np.array_equal(destination, noise(16 * MIB))
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda bulk: bulk.fill(np.zeros((4, 4))[:, ::2]), "not contiguous"),
        (lambda bulk: bulk.fill(np.array([None])), "plain bytes"),
        (lambda bulk: bulk.fill(memoryview(np.zeros(1, [("o", "O")]))), "Python objects"),
        (lambda bulk: bulk.fill("text"), "str cannot"),
        (lambda bulk: bulk.fill(b"constant"), "read-only"),
        (lambda bulk: bulk.fill(bytearray(4), 256), "not a byte"),
        (lambda bulk: bulk.buffer(-1), "0 or more"),
        (lambda bulk: bulk.buffer(4).read(2, 3), "not within"),
        (lambda bulk: bulk.sidecar.copy(bytearray(4)), "private"),
    ],
)
def test_misuse_names_its_cause(bulk, misuse, cause):
    with pytest.raises(memlane.InvalidPayload, match=cause):
        misuse(bulk)


def test_a_fields_name_is_not_taken_for_an_object(bulk):
    records = np.zeros(2, [("Offset", "u1")])
    bulk.fill(memoryview(records), 7).result()
    assert records["Offset"].tolist() == [7, 7]


def test_without_a_sidecar_the_error_says_how_to_start_one():
    for kind in (memlane.Bulk, memlane.Cache):
        eventually_raises(memlane.Unavailable, "memlane up", kind, socket="/no/such", timeout=0.2)


def test_a_forked_child_reads_entries_and_is_told_to_make_its_own(shared_rig):
    shared_rig.start_sidecar()
    assert (
        shared_rig.run("""
        import os
        bulk, cache = memlane.Bulk(), memlane.Cache()
        entry = cache.access(b"cached")
        entry.wait()
        if os.fork() == 0:
            try:
                bulk.fill(bytearray(1))
            except memlane.Unavailable as error:
                crc = memlane.Bulk().crc32c(b"").result()
                print(bytes(entry.value), "forked" in str(error), crc)
            os._exit(0)
        os.wait()
    """)
        == "b'cached' True 0"
    )


@pytest.mark.parametrize("order", "CF")
def test_an_entry_is_a_read_only_copy_until_it_is_invalidated(cache, order):
    array = np.arange(60).astype("datetime64[s]").reshape((3, 20), order=order)
    assert cache.weak_access(array) is None
    entry = cache.access(array)
    copy = entry.wait()
    assert entry.weak_wait()
    assert np.array_equal(copy, array)
    assert not copy.flags.writeable
    assert not np.shares_memory(copy, array)
    assert np.shares_memory(cache.weak_access(array).value, copy)

    array[0, 0] += 9
    assert cache.invalidate(array.ravel("K")[:1]) == 1
    assert (entry.state, entry.value[0, 0]) == ("invalidated", array[0, 0])
    assert np.array_equal(cache.access(array).wait(), array)
    assert {"copies": 2, "hits": 1, "misses": 3}.items() <= cache.stats().items()


def test_policies_are_asked_and_a_failed_copy_gives_the_source(node):
    asked = []

    def placement(source, caller_node):
        asked.append(bytes(source))
        return caller_node

    plan = memlane.CopyPlan(on_sidecar=True)
    cache = memlane.Cache(socket=node.socket, placement=placement, copy=lambda *_: plan)
    entry = cache.access(b"private")
    assert (entry.wait(), entry.state, asked) == (b"private", "failed", [b"private"])
    assert "shared memory" in entry.problem


def test_flushing_lets_go_of_the_source(cache):
    source = noise(MIB)
    gone = weakref.ref(source)
    cache.access(source).wait()
    del source
    assert gone() is not None
    assert cache.flush() == 1
    eventually(lambda: cache.clear() == 0 and gone() is None)


@pytest.mark.parametrize("kind", ["Bulk", "Cache"])
def test_a_process_that_makes_no_calls_still_logs_warnings(shared_rig, kind):
    shared_rig.env["MEMLANE_TELEMETRY"] = "maybe"
    shared_rig.start_sidecar()
    warning = shared_rig.run(f"""
        import logging.handlers, queue
        records = queue.SimpleQueue()
        logging.getLogger("memlane").addHandler(logging.handlers.QueueHandler(records))
        held = memlane.{kind}()
        print(records.get(timeout={PATIENCE}).message)
    """)
    assert "write on or off" in warning
