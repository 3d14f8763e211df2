"""Both ends of file transfer in one event loop, on real brokers and agents.

The test plays the schedd and the starter.
"""

import asyncio
import getpass
from itertools import count

from kuntur.scheduler.shadow.checkpoints import CheckpointSpool
from kuntur.scheduler.shadow.daemon import ShadowDaemon
from kuntur.scheduler.spooled.results import ResultStores
from kuntur.scheduler.spooled.users import SpoolArea
from kuntur.shared.agent.client import Agents
from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.amqp_link import AmqpLink, Inbox
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.ipc import sockets
from kuntur.shared.protocol.channel import Channel
from kuntur.shared.protocol.orders import Order
from kuntur.shared.protocol.reports import Ended, Exit
from kuntur.shared.protocol.shadow import (
    AttemptGone,
    AttemptInfo,
    CommitOutputs,
    FromShadow,
    LookupAttempt,
    MachineReport,
    OutputsCommitted,
)
from kuntur.worker.staging.shadow_link import TransferLink
from kuntur.worker.staging.staging import Staging

from .waiting import eventually

USER = getpass.getuser()
_numbers = count(1)


class Rig:
    def __init__(self, brokers, folder):
        self.brokers = brokers
        self.folder = folder
        self.iwd = folder / "iwd"
        self.journals = folder / "journals"
        self.spool = CheckpointSpool(folder / "checkpoints", max_mb=8)
        self.heard = []  # all that the shadow has told the schedd
        self.known = {}
        self.cache = None
        self.agents = Agents(folder / "agents")
        self.agent = self.agents.for_user(USER)
        self._tasks = []
        self._channel = None

    async def __aenter__(self):
        self.iwd.mkdir()
        listener = sockets.listen(self.folder / "shadow.sock")
        self._server = await asyncio.start_server(self._serve_shadow, sock=listener)
        self.machines = {name: TransferLink(self.brokers.machine(name)) for name in ("m1", "m2")}
        inbox = Inbox(addresses.machine_control("m1"), Order, lambda *_: None)
        self._control = AmqpLink(self.brokers.machine("m1"), inbox)
        await asyncio.gather(self.start_shadow(), self._control.open())
        return self

    async def __aexit__(self, *_):
        await self.stop_shadow()
        await asyncio.gather(self._control.close(), *(m.close() for m in self.machines.values()))
        self._server.close()
        await self.agents.shutdown()
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()

    async def start_shadow(self):
        self.shadow = ShadowDaemon(
            self.brokers.schedd("s1"),
            self.agents,
            socket=self.folder / "shadow.sock",
            journals=self.journals,
            returned=self.folder / "returned",
            spool=self.spool,
            spooled=SpoolArea(self.folder / "spooled"),
            results=ResultStores(self.folder / "results"),
            buffer_mb=64,
            spawn=self._spawn,
        )
        await self.shadow.open()
        await eventually(lambda: self._channel)

    async def stop_shadow(self):
        await self.shadow.close()
        await eventually(lambda: not self._channel)

    def hang_up(self):
        self._channel.close()

    def job(self, owner=USER, **attributes):
        """A new attempt on m1, by default of a job that moves nothing but its new files."""
        usual = {
            "ClusterId": 7,
            "ProcId": 0,
            "Iwd": str(self.iwd),
            "Cmd": "/bin/true",
            "TransferExecutable": False,
            "ShouldTransferFiles": "YES",
        }
        ad = {name: literal(value) for name, value in (usual | attributes).items()}
        number = next(_numbers)
        self.known[number] = AttemptInfo(number, "m1", "7.0", owner, ad)
        return Run(self, number, ClassAd(ad))

    def end(self, number):
        del self.known[number]
        self._channel.send(AttemptGone(number))

    async def report(self, report):
        """Send a report from m1, and return it as the schedd gets it."""
        since = len(self.heard)
        self._control.send(addresses.shadow_control("s1"), report)
        return await self.hears(MachineReport, since)

    async def commit(self, number, renames):
        since = len(self.heard)
        self._channel.send(CommitOutputs(number, self.known[number].owner, renames))
        return await self.hears(OutputsCommitted, since)

    def tell(self, message):
        self._channel.send(message)

    async def hears(self, kind, since=0):
        found = await eventually(lambda: [m for m in self.heard[since:] if isinstance(m, kind)])
        return found[0]

    def names(self):
        return names_in(self.iwd)

    def _spawn(self, work):
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def _serve_shadow(self, reader, writer):
        self._channel = channel = Channel(reader, writer, FromShadow)
        async for batch in channel.batches():
            self.heard += batch
            for message in batch:
                if isinstance(message, LookupAttempt):
                    channel.send(self.known.get(message.attempt) or AttemptGone(message.attempt))
        channel.close()
        self._channel = None


class Run:
    def __init__(self, rig, number, job):
        self.rig = rig
        self.number = number
        self.job = job
        self.scratch = rig.folder / f"scratch{number}"
        self.scratch.mkdir()
        self.staging = self.staging_on("m1")

    def staging_on(self, machine, state=None):
        return Staging(
            self.rig.machines[machine],
            self.rig.agent,
            schedd="s1",
            attempt=self.number,
            job=self.job,
            slot=ClassAd(),
            scratch=str(self.scratch),
            state=state,
            cache=self.rig.cache,
        )

    async def report_exit(self, outputs):
        return await self.rig.report(Ended(self.number, "exited", exit=Exit(0), outputs=outputs))

    async def finish(self, outputs=None):
        """Return the outputs and commit them; the result is the hold, if any."""
        relayed = await self.report_exit(outputs or await self.staging.stage_out(Exit(0)))
        committed = await self.rig.commit(self.number, relayed.renames)
        self.rig.end(self.number)
        return relayed.report.hold or committed.hold


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def write_files(folder, contents):
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def with_rig(test):
    """Turn `async def test(rig)` into a test."""

    def run(brokers, tmp_path):
        async def main():
            async with Rig(brokers, tmp_path) as rig:
                await asyncio.wait_for(test(rig), 120)

        brokers.clear_queues()
        asyncio.run(main())

    return run
