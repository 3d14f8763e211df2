"""No cluster id that a client has heard of can be given out again."""

import asyncio
import random
from unittest import mock

import pytest

from kuntur.deploy.backup.snapshot import RedisValue, fields, with_queue_counters
from kuntur.scheduler.schedd.queue.cluster_ids import ClusterIds
from kuntur.shared.brokers.keys import QueueKeys


class Journal:
    """Stores when it is told to. `disk` is what a new schedd would find."""

    def __init__(self):
        self.disk, self.flushes = {"reserved_cluster": 0}, 0
        self._counts, self._callbacks, self._under_way = {}, [], ({}, [])

    def count(self, counter, value):
        self._counts[counter] = value

    def when_stored(self, callback):
        self._callbacks.append(callback)

    async def stored(self):
        self.flushes += 1
        self.step()
        self.step()

    def step(self):
        """Finish the commit that is under way, and begin the next."""
        counts, callbacks = self._under_way
        self._under_way, self._counts, self._callbacks = (self._counts, self._callbacks), {}, []
        self.disk |= counts
        for callback in callbacks:
            callback()


@pytest.fixture
def timers():
    due = []

    def call_later(_, callback, *arguments):
        due.append(lambda: callback(*arguments))

    with mock.patch.object(asyncio.BaseEventLoop, "call_later", staticmethod(call_later)):
        yield due


@pytest.mark.parametrize("seed", range(20))
def test_every_id_that_was_told_is_on_disk(seed, timers):
    async def main():
        dice, journal = random.Random(seed), Journal()
        ids, told = ClusterIds(journal, 0), 0
        for _ in range(500):
            if (luck := dice.random()) < 0.6:
                taken = ids.take()
                if luck < 0.5:
                    await ids.stored()
                    told = taken
            elif luck < 0.75:
                journal.step()
            elif timers:
                timers.pop()()
            assert max(journal.disk.values()) >= told

    asyncio.run(main())


def test_a_burst_takes_few_flushes_and_leaves_no_gap(timers):
    async def main():
        ids = ClusterIds(journal := Journal(), 0)
        for expected in range(1, 3001):
            assert ids.take() == expected
            await ids.stored()
        assert journal.flushes < 20
        while timers:
            timers.pop()()
        await journal.stored()
        assert max(journal.disk.values()) == 3000

    asyncio.run(main())


def test_a_restore_skips_the_ids_that_the_replaced_queue_had_reserved():
    meta = QueueKeys("s").meta
    saved = {meta: RedisValue("hash", ["last_cluster", "1"])}
    present = {meta: RedisValue("hash", ["last_cluster", "5000", "reserved_cluster", "6000"])}
    assert fields(with_queue_counters(saved, present, "s", age=0), meta)["last_cluster"] == "6000"
