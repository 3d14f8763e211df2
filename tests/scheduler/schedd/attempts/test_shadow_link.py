"""Costly exit policy delays only its own user's results."""

import asyncio
import socket

import pytest
from formats.save import MACHINE, empty_host, opened, start, submit

from kuntur.scheduler.schedd.attempts.reports import ShadowConnection
from kuntur.scheduler.schedd.lifecycle.events import AttemptFinished
from kuntur.shared.protocol.channel import Channel
from kuntur.shared.protocol.shadow import AttemptInfo, MachineReport

# It takes some 40,000 steps, and only once the job has exited.
COSTLY = "isUndefined(ExitCode) ? false : " + " || ".join(f"ExitCode < -{n}" for n in range(8000))


class Results:
    """Ends each job that is reported, and notes its owner."""

    def __init__(self, queue):
        self.queue, self.owners = queue, asyncio.Queue()

    def receive(self, _machine, report, _renames):
        job = self.queue.index.attempts[report.attempt]
        self.queue.apply(job, AttemptFinished(report, 3))
        self.owners.put_nowait(job.cluster.owner)


@pytest.mark.slow
def test_other_users_results_pass_those_of_a_user_with_costly_exit_policy(tmp_path):
    async def owners_in_order(host):
        async with opened(host) as queue:
            jobs = [*await submit(queue, "ann", 4), *await submit(queue, "bob", 2)]
            jobs[0].cluster.ad.set_text("OnExitHold", COSTLY)
            results = Results(queue)
            ours, theirs = [await asyncio.open_connection(sock=s) for s in socket.socketpair()]
            serving = asyncio.create_task(ShadowConnection(queue, results).serve(*theirs))
            shadow = Channel(*ours, AttemptInfo)
            for job in jobs:
                shadow.send(MachineReport(MACHINE, start(queue, job)))
            owners = [await asyncio.wait_for(results.owners.get(), 60) for _ in jobs]
            assert not queue.index.totals()
            shadow.close()
            await serving
            return owners

    with empty_host(tmp_path) as host:
        assert asyncio.run(owners_in_order(host)) == ["ann", "bob", "bob", "ann", "ann", "ann"]
