import asyncio
import concurrent.futures
import gc
import os
import time
import zlib

import pytest
from rig import MIB, PATIENCE, eventually, noise

import memlane


async def result(future):
    return await asyncio.wait_for(future, PATIENCE)


def test_many_calls_are_awaited_at_once(client):
    sources = [noise(size, seed) for seed in range(40) for size in (9, MIB)]

    async def main():
        return await asyncio.gather(*(client.submit("checksum", each) for each in sources))

    assert [reply.value for reply in asyncio.run(main())] == [*map(zlib.crc32, sources)]


def test_the_loop_runs_while_a_call_is_awaited(running, client):
    gate = running.gate()

    async def main():
        asyncio.get_running_loop().call_later(0.05, gate.open)
        return await result(client.submit("wait", gate.name))

    assert [asyncio.run(main()).value] == running.replicas()


def test_errors_and_deadlines_reach_the_task(running, client):
    with pytest.raises(memlane.HandlerError):
        asyncio.run(result(client.submit("fail", "value")))
    with pytest.raises(memlane.DeadlineExceeded):
        asyncio.run(
            result(client.submit("wait_regardless", (gate := running.gate()).name, timeout=0.1))
        )
    gate.open()


@pytest.mark.parametrize("operation", ["wait", "async_wait"])
def test_cancelling_the_task_cancels_the_handler(running, client, operation):
    gate = running.gate()

    async def main():
        task = asyncio.ensure_future(client.submit(operation, gate.name))
        await asyncio.to_thread(gate.reached)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    eventually(lambda: gate.marks("cancelled"))


def test_loops_on_several_threads_await_one_future(running, client):
    gate = running.gate()
    future = client.submit("wait", gate.name)

    async def main():
        asyncio.get_running_loop().call_later(0.01, gate.mark, "awaiting")
        return await result(future)

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        waiters = [threads.submit(asyncio.run, main()) for _ in range(3)]
        eventually(lambda: len(gate.marks("awaiting")) == 3)
        gate.open()
    assert all(waiter.result() is future.result() for waiter in waiters)


def test_a_call_outlives_a_loop_that_was_closed_under_it(running, client):
    gate = running.gate()
    future = client.submit("wait", gate.name)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(result(future))
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()
    gate.open()
    assert asyncio.run(result(future)) is future.result()
    assert not task.done()


def test_finished_loops_leave_no_descriptors(client):
    def descriptors_after(loops):
        for _ in range(loops):
            asyncio.run(result(client.submit("pause", b"")))
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after(1) + 5 > descriptors_after(30)


@pytest.mark.parametrize("operation", ["wait", "async_wait"])
def test_a_handler_that_stops_at_its_deadline_has_given_no_answer(client, running, operation):
    future = client.submit(operation, running.gate().name, timeout=0.3)
    # By then the server's answer is there, and is read before the clock is.
    time.sleep(0.4)
    with pytest.raises(memlane.DeadlineExceeded):
        future.result()
