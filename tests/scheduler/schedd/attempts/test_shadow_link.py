"""Costly exit policy delays only its own user's results."""

import asyncio
import socket

from formats.save import MACHINE, empty_host, opened, start, submit

from kuntur.scheduler.schedd.lifecycle.happenings import Finished
from kuntur.scheduler.schedd.shadow_link import ShadowLink
from kuntur.shared.local.channel import Channel
from kuntur.shared.protocol.shadow import Known, Relayed

# It takes some 40,000 steps, and only once the job has exited.
COSTLY = "isUndefined(ExitCode) ? false : " + " || ".join(f"ExitCode < -{n}" for n in range(8000))


class Results:
    """Ends each job that is reported, and notes its owner."""

    def __init__(self, clerk):
        self.clerk, self.owners = clerk, asyncio.Queue()

    def receive(self, _machine, report, _renames):
        job = self.clerk.queue.attempts[report.attempt]
        self.clerk.apply(job, Finished(report, 3))
        self.owners.put_nowait(job.cluster.owner)


def test_other_users_results_pass_those_of_a_user_with_costly_exit_policy(tmp_path):
    async def owners_in_order(host):
        async with opened(host) as clerk:
            jobs = [*await submit(clerk, "ann", 4), *await submit(clerk, "bob", 2)]
            jobs[0].cluster.ad.set_text("OnExitHold", COSTLY)
            results = Results(clerk)
            ours, theirs = [await asyncio.open_connection(sock=s) for s in socket.socketpair()]
            serving = asyncio.create_task(ShadowLink(clerk, results).serve(*theirs))
            shadow = Channel(*ours, Known)
            for job in jobs:
                shadow.send(Relayed(MACHINE, start(clerk, job)))
            owners = [await asyncio.wait_for(results.owners.get(), 60) for _ in jobs]
            assert not clerk.queue.totals()
            shadow.close()
            await serving
            return owners

    with empty_host(tmp_path) as host:
        assert asyncio.run(owners_in_order(host)) == ["ann", "bob", "bob", "ann", "ann", "ann"]
