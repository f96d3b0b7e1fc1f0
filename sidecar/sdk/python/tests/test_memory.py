"""Payloads built in place, the allocator, and quotas."""

import mmap
import os
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
from rig import MIB, PATIENCE, eventually, eventually_raises, noise

import memlane

SMALL_QUOTA = {"memory": {"quota": "32Mi"}}


def sender_copies(client, payload):
    seen = client.call("describe", payload).value
    return seen["copies"] - (seen["delivery"] == "isolated")


def test_any_contiguous_part_of_an_empty_array_is_sent_without_a_copy(client):
    array = client.empty((64, 4096), "float32")
    array[:] = np.arange(4096)
    assert (array.shape, array.dtype) == ((64, 4096), np.float32)
    for part in (array, array[3:9], array.T, array.data):
        assert sender_copies(client, part) == 0
    assert sender_copies(client, array[:, ::2]) == 1
    np.testing.assert_array_equal(client.call("echo", [array[5].T, b"x"]).value[0], array[5])


def test_empty_takes_what_numpy_takes(client):
    plain = [(5,), ((), "i1"), ([2, 0], "f4"), (np.int64(3), "(2,)u2"), (2, "U")]
    labelled = [(2, np.dtype("f4")), (2, np.dtype("f4", metadata={"unit": "m"}))]
    for arguments in [*plain, *labelled, ((np.array(2), 3), [("x", "f4")])] * 2:
        ours, numpys = client.empty(*arguments), np.empty(*arguments)
        assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
        assert ours.dtype.metadata == numpys.dtype.metadata
    with pytest.raises(TypeError):
        client.empty(5.0)
    with pytest.raises(memlane.InvalidPayload, match="holds objects"):
        client.empty(3, object)
    for shape in [-1, (-1, -1), (2**40, 2**40), 2**62, (0, 2**63), 2**70]:
        for dtype in (None, np.float32):
            with pytest.raises(ValueError, match="check its dimensions"):
                client.empty(shape, dtype)


@pytest.mark.parametrize("code", [*"?bhilqBHILQefdgFD", ">f4"])
def test_every_spelling_of_a_number_type_is_built_in_place_and_arrives_as_it(client, code):
    dtype = np.dtype(code)
    for spelling in (code, dtype, dtype.name, dtype.type, dtype.str):
        for shape in (4096, (64, 64), (True, 4096), ()):
            array = client.empty(shape, spelling)
            array.fill(1)
            expected = np.ones(tuple(map(int, np.atleast_1d(shape))), spelling)
            assert array.flags.writeable
            assert array.ndim == 0 or sender_copies(client, array) == 0
            np.testing.assert_array_equal(client.call("echo", array).value, expected, strict=True)


def test_an_empty_array_outlives_its_client(client):
    array = client.empty(4 * MIB, "uint8")
    client.close()
    array[:] = 1
    assert array.sum() == 4 * MIB


def test_a_reply_is_built_in_place(running, client):
    reply = client.call("fill", (4 * MIB, 7))
    assert reply.path.copies == (running.delivery == "isolated")
    assert (reply.value == 7).all()
    with pytest.raises(RuntimeError, match=r"client\.empty"):
        reply.empty(1)


def test_a_reply_that_has_no_room_yet_is_built_on_the_heap(shared_rig):
    client, gate = shared_rig.start_all(SMALL_QUOTA), shared_rig.gate()
    first = client.call("fill", (24 * MIB, 1))
    second = client.submit("fill", (24 * MIB, 2))
    client.submit("wait", gate.name)
    gate.reached()
    gate.open()
    del first
    assert second.result().path.copies > 0
    assert (second.result().value == 2).all()


def test_a_private_source_is_reusable_after_its_copy(running, client):
    source, gate = noise(64 * MIB), running.gate()
    expected = zlib.crc32(source)
    blocked, checked = client.submit("wait", (gate.name, source)), client.submit("checksum", source)
    client.wait_reusable(source)
    source[::-4096] = 0
    assert checked.result().value == expected
    assert blocked.cancel()


def test_a_source_built_in_place_is_reusable_after_the_last_view(shared_rig):
    client = shared_rig.start_all()
    source = client.empty(MIB, "uint8")
    client.call("keep", source[:4096])
    with pytest.raises(memlane.DeadlineExceeded, match="keeps a view"):
        client.wait_reusable(source, timeout=0.1)
    client.call("release")
    client.wait_reusable(source, timeout=PATIENCE)


def test_only_shared_delivery_lets_a_sender_change_what_was_received(running, client):
    source = client.empty(MIB, "uint8")
    source[:] = 1
    client.call("keep", source)
    source[:] = 2
    seen = {"shared": b"\2", "isolated": b"\1"}[running.delivery]
    assert client.call("release").value == [zlib.crc32(seen * MIB)]


def test_the_allocator_places_large_results_and_only_inside_its_block(client):
    images = [noise(MIB, seed) for seed in range(4)]
    with client.allocator() as allocator:
        batch, small = np.stack(images) / 255, np.ones(1000)
    assert (allocator.placed, allocator.fallbacks) == (2, 0)
    assert [sender_copies(client, each) for each in (batch, small, batch + 1)] == [0, 1, 1]
    np.testing.assert_array_equal(client.call("echo", batch).value, np.stack(images) / 255)


def test_the_allocator_zeroes_reused_memory_and_resizes(client):
    with client.allocator():
        np.full(4 * MIB, 255, np.uint8)
        array = np.zeros(4 * MIB, np.uint8)
    assert not array.any()
    array[:] = 3
    array.resize(8 * MIB, refcheck=False)
    assert (array[: 4 * MIB].min(), array[4 * MIB :].max(), sender_copies(client, array)) == (
        3,
        0,
        0,
    )
    array.resize(5, refcheck=False)
    assert array.tolist() == [3] * 5


def test_allocated_arrays_are_freed_on_any_thread_after_the_client_closes(shared_rig):
    client = shared_rig.start_all()
    with client.allocator():
        arrays = [np.ones(4 * MIB)]
        client.close()
        assert np.ones(4 * MIB).sum() == arrays[0].sum() == 4 * MIB
    assert shared_rig.pool()["usedBytes"] >= 32 * MIB
    threading.Thread(target=arrays.clear).start()
    eventually(lambda: shared_rig.pool()["usedBytes"] == 0)


def test_the_allocator_falls_back_to_the_heap_and_says_so(rig, caplog):
    client = rig.start_all(SMALL_QUOTA)
    with client.allocator() as allocator:
        arrays = [np.full(20 * MIB, value, np.uint8) for value in range(3)]
    assert (allocator.placed, allocator.fallbacks) == (1, 2)
    assert [array.max() for array in arrays] == [0, 1, 2]
    assert "2 large arrays on the heap" in caplog.text
    assert "quota" in caplog.text


def test_a_payload_over_the_quota_is_refused_before_any_copy(rig):
    client = rig.start_all(SMALL_QUOTA)
    # Reading any byte of it would be a segmentation fault.
    unreadable = mmap.mmap(-1, 48 * MIB, prot=0)
    for attempt in (client.call, client.submit):
        with pytest.raises(memlane.QuotaExceeded, match=r"48 ?Mi.*32 ?Mi"):
            attempt("echo", unreadable)
    with pytest.raises(memlane.QuotaExceeded, match=r"48 ?Mi.*32 ?Mi"):
        client.empty(48 * MIB, "uint8")
    assert rig.pool()["segmentsAllocated"] == 0
    with pytest.raises(memlane.QuotaExceeded, match=r"48 ?Mi.*32 ?Mi"):
        client.call("zeros", 48 * MIB)


def test_a_sender_whose_own_arrays_fill_the_quota_is_not_left_waiting(rig):
    client = rig.start_all(SMALL_QUOTA)
    held = client.empty(24 * MIB, "uint8")
    with pytest.raises(memlane.QuotaExceeded, match="own buffers"):
        client.call("checksum", noise(24 * MIB))
    del held
    assert client.call("checksum", noise(24 * MIB)).value == zlib.crc32(noise(24 * MIB))


def test_a_caller_whose_own_views_fill_the_quota_is_not_left_waiting(rig):
    client = rig.start_all(SMALL_QUOTA)
    held = client.call("zeros", 24 * MIB)
    with pytest.raises(memlane.QuotaExceeded):
        client.submit("zeros", 24 * MIB).result(PATIENCE)
    del held
    assert client.call("zeros", 24 * MIB).value.size == 24 * MIB


def test_far_more_than_the_quota_flows_through_map(rig):
    client, source = rig.start_all(SMALL_QUOTA), noise(12 * MIB)
    replies = client.map("echo", [source] * 20, depth=8, timeout=PATIENCE)
    # A loop variable would hold each reply while the next is awaited.
    for _ in range(20):
        assert zlib.crc32(next(replies).data) == zlib.crc32(source)


def test_a_full_pool_fails_a_call_by_its_deadline_and_recovers(rig):
    client = rig.start_all(memory="64Mi")
    hog = rig.start("held = memlane.connect('replica').empty(56 << 20, 'u1'); print(); input()")
    hog.stdout.readline()
    source = noise(16 * MIB)
    kinds = memlane.DeadlineExceeded, memlane.QuotaExceeded
    eventually_raises(kinds, "pool", client.call, "checksum", source, timeout=0.3)
    threading.Timer(0.2, hog.kill).start()
    assert client.call("checksum", source, timeout=PATIENCE).value == zlib.crc32(source)


def test_steady_calls_allocate_and_map_nothing(rig):
    client, source = rig.start_all(), noise(4 * MIB)

    def footprint():
        for _ in range(50):
            client.call("checksum", source)
        return rig.pool()["segmentsAllocated"], Path("/proc/self/maps").read_text().count("memfd:")

    assert footprint() == footprint()


@pytest.mark.parametrize("hugepages", ["off", "auto"])
def test_the_path_gives_the_size_of_the_pages(rig, hugepages):
    client = rig.start_all(hugepages=hugepages)
    pages = rig.pool()["hugepages"]
    if hugepages == "auto" and pages["freeBytes"] < 256 * MIB:
        pytest.skip("needs free hugepages")
    expected = pages["pageBytes"] if hugepages == "auto" else os.sysconf("SC_PAGE_SIZE")
    assert client.call("echo", noise(8 * MIB)).path.page_size == expected
