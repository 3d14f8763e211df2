"""Which machines the schedd reads, when it has jobs on thousands."""

import asyncio
import itertools
from collections import Counter
from types import SimpleNamespace

from support.waiting import eventually

from kuntur.scheduler.schedd.attempts import leases
from kuntur.scheduler.schedd.jobs import Attempt, AttemptChange, AttemptState
from kuntur.shared.classad import ClassAd
from kuntur.shared.collector.machines import Heartbeat, HeldAttempts

MACHINES = 5000
SHORT_LEASE, UNSEEN, CHANGED = 0, 1, 2


def test_only_machines_with_something_to_settle_are_read_at_every_check(monkeypatch):
    clock, beats = SimpleNamespace(now=0.0), itertools.count(1)
    monkeypatch.setattr(leases, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(leases, "time", SimpleNamespace(monotonic=lambda: clock.now))
    jobs = {
        number: SimpleNamespace(
            attempt=Attempt(number, str(number), "i", "slot1", AttemptState.RUNNING),
            ad=ClassAd({"JobLeaseDuration": "20" if number == SHORT_LEASE else "2400"}),
        )
        for number in range(MACHINES)
    }
    queue = SimpleNamespace(attempts=jobs, on_machine={str(n): {n: j} for n, j in jobs.items()})
    journal = SimpleNamespace(stored=lambda: asyncio.sleep(0))
    job_queue = SimpleNamespace(index=queue, journal=journal, on_attempt_change=[])
    renewals = Counter()
    link = SimpleNamespace(send=lambda machine, _: renewals.update([int(machine)]))

    async def read(names):
        clock.now += 1
        if clock.now > 20:
            await asyncio.Future()
        [changed], attempt = job_queue.on_attempt_change, jobs[CHANGED].attempt
        changed(AttemptChange(jobs[CHANGED], attempt, attempt))
        held = {name: HeldAttempts(0, [] if int(name) == UNSEEN else [int(name)]) for name in names}
        return {name: Heartbeat("i", next(beats), 1, [], {"s": held[name]}) for name in names}

    async def scenario():
        options = SimpleNamespace(lease_margin=30)
        watch = leases.LeaseMonitor(
            "s", job_queue, link, lambda: options, watches=lambda _: True, read=read
        )
        task = asyncio.create_task(watch.run())
        await eventually(lambda: clock.now > 20)
        task.cancel()

    asyncio.run(scenario())
    assert [renewals.pop(number) for number in (SHORT_LEASE, UNSEEN, CHANGED)] == [20, 20, 20]
    assert len(renewals) == MACHINES - 3
    assert set(renewals.values()) <= {2, 3}
