"""A user's slow requests leave the event loop to others."""

import asyncio
import itertools

import pytest

from kuntur.scheduler.schedd import pacing
from kuntur.scheduler.schedd.pacing import Throttle


def test_after_a_long_turn_all_of_that_users_requests_wait_and_no_others(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(pacing.time, "thread_time", lambda: clock[0])

    async def request(user, seconds):
        clock[0] += seconds
        order.append(user)
        return user

    async def serve():
        throttle = Throttle()
        calls = [("ann", 0.15), ("ann", 0.15), ("ann", 0), ("bob", 0), ("bob", 0)]

        async def answer(user, seconds):
            return await throttle.run(user, request(user, seconds))

        return await asyncio.gather(*(answer(*call) for call in calls))

    assert asyncio.run(serve()) == ["ann"] * 3 + ["bob"] * 2
    assert order == ["ann", "bob", "bob", "ann", "ann"]


def test_timeouts_and_errors_pass_through():
    async def request():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        raise KeyError

    async def serve():
        await Throttle().run("ann", request())

    with pytest.raises(KeyError):
        asyncio.run(serve())


@pytest.mark.parametrize(
    ("arrivals", "waits"), [([True], 2 * 176), ([False], 3), ([True, False], 6)]
)
def test_a_stream_is_gathered_and_chains_seldom_wait(arrivals, waits, monkeypatch):
    event, script, slept = asyncio.Event(), itertools.cycle(arrivals), []

    async def sleep(seconds):
        slept.append(seconds)
        if next(script):
            event.set()

    async def wake_often():
        gatherer = pacing.StreamGatherer(event)
        for _ in range(200):
            await gatherer.gather()

    monkeypatch.setattr(pacing, "_STREAM_END_SECONDS", 10**6)
    monkeypatch.setattr(pacing.asyncio, "sleep", sleep)
    asyncio.run(wake_often())
    assert len(slept) == waits
