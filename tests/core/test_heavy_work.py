"""Heavy work stops when cancelled, and one org's can't take every thread."""

import asyncio
import threading

from memwarden.core.fairness import HeavyWork, stop_if_cancelled


async def test_cancelled_work_ends_at_its_next_check_and_waiting_work_never_starts():
    heavy, started, go_on, steps = HeavyWork("test", 1), threading.Event(), threading.Event(), []

    def work():
        started.set()
        go_on.wait()
        stop_if_cancelled()
        steps.append("went on")

    running = asyncio.create_task(heavy.run("acme", work))
    await asyncio.to_thread(started.wait)
    waiting = asyncio.create_task(heavy.run("globex", steps.append, "started"))
    await asyncio.sleep(0)
    running.cancel()
    waiting.cancel()
    await asyncio.wait([running, waiting])
    go_on.set()

    await heavy.run("acme", steps.append, "next")
    assert steps == ["next"]


async def test_an_org_leaves_threads_to_others_even_by_cancelling_work_that_goes_on():
    heavy, started, go_on = HeavyWork("test", 2), threading.Event(), threading.Event()

    def work():
        started.set()
        go_on.wait()

    first, *rest = (asyncio.create_task(heavy.run("acme", work)) for _ in range(8))
    try:
        await asyncio.to_thread(started.wait)
        first.cancel()
        await asyncio.wait([first])
        assert await heavy.run("globex", sum, [1, 2]) == 3
    finally:
        go_on.set()
        await asyncio.gather(*rest)
