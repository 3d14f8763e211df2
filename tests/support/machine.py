"""A real startd on real brokers, with the test in the place of the negotiator and a schedd."""

import asyncio
import os
import signal
import subprocess
import sys
from itertools import count

import msgspec

from kuntur.shared.agent.lifecycle import stop_all
from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.amqp_link import AmqpLink, Inbox
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import literal
from kuntur.shared.collector.machines import read_machines
from kuntur.shared.protocol.matching import Grants, Match, Matches
from kuntur.shared.protocol.reports import Ended, Progress, Report

from .waiting import eventually

MACHINE, SCHEDD = "m1", "s1"
CONTROL = addresses.machine_control(MACHINE)

# Shared by all tests, so that what one leaves in a queue means nothing to the next.
_attempts = count(1)


class Rig:
    def __init__(self, brokers, folder, config=()):
        self.folder = folder
        self.reports = []
        self._brokers = brokers
        self._credentials = folder / "credentials"
        self._credentials.write_bytes(msgspec.json.encode(brokers.machine(MACHINE)))
        self.configure(config)

    async def __aenter__(self):
        brokers = self._brokers
        reports = Inbox(addresses.shadow_control(SCHEDD), Report, self._receive)
        self.schedd = AmqpLink(brokers.schedd(SCHEDD), reports)
        self.negotiator = AmqpLink(brokers.negotiator, Inbox(addresses.NEGOTIATOR, Grants, print))
        self._redis = connect_redis(brokers.negotiator.collector)
        await asyncio.gather(self.schedd.open(), self.negotiator.open())
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop(signal.SIGTERM)
        stop_all(self.folder / "run")
        self._brokers.clear_redis()
        await asyncio.gather(self.schedd.close(), self.negotiator.close(), self._redis.aclose())

    def configure(self, lines):
        base = [f"LOCAL_DIR = {self.folder}", "NUM_CPUS = 2", "MEMORY = 1024"]
        base.append("STARTER_INITIAL_UPDATE_INTERVAL = 1")
        (self.folder / "config").write_text("\n".join([*base, *lines]))

    async def start(self):
        """Returns the new startd's first heartbeat."""
        earlier = await self.machine()
        self.process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-m", "kuntur.worker.startd", self._credentials],
            env={**os.environ, "CONDOR_CONFIG": str(self.folder / "config")},
        )
        old = earlier and earlier.heartbeat.incarnation
        return await self.heartbeat(lambda beat: beat.incarnation != old)

    async def stop(self, number):
        self.process.send_signal(number)
        return await asyncio.to_thread(self.process.wait)

    async def machine(self):
        return next(iter(await read_machines(self._redis, [MACHINE])), None)

    async def heartbeat(self, condition=lambda _: True):
        async with asyncio.timeout(60):
            while not ((machine := await self.machine()) and condition(machine.heartbeat)):
                assert self.process.poll() is None, "the startd has exited"
                await asyncio.sleep(0.02)
        return machine.heartbeat

    async def matches(self, script, **attributes):
        """A match for a shell script that runs in the rig's folder. Attributes are expressions."""
        attempt, heartbeat = next(_attempts), await self.heartbeat()
        program = self.folder / f"job{attempt}"
        program.write_bytes(
            (script if script.startswith("#!") else f"#!/bin/sh\n{script}").encode()
        )
        program.chmod(0o755)
        cluster = {
            "ClusterId": "7",
            "Owner": '"ann"',
            "JobUniverse": "5",
            "Cmd": literal(str(program)),
            "Iwd": literal(str(self.folder)),
            "ShouldTransferFiles": '"NO"',
            "Requirements": "true",
        }
        ad = {"ProcId": "0", **attributes}
        match = Match(attempt, 7, 0, f"slot1@{MACHINE}", ad, heartbeat.beat)
        return Matches(SCHEDD, heartbeat.incarnation, {7: cluster}, [match])

    def publish(self, matches):
        self.negotiator.send(CONTROL, matches)
        return matches.matches[0].attempt

    async def run(self, script, **attributes):
        return self.publish(await self.matches(script, **attributes))

    def tell(self, order):
        self.schedd.send(CONTROL, order)

    def about(self, attempt, kind):
        return [each for each in self.reports if isinstance(each, kind) and each.attempt == attempt]

    async def ended(self, attempt):
        return (await eventually(lambda: self.about(attempt, Ended), "the attempt's end"))[0]

    async def reaches(self, attempt, phase):
        def latest():
            return [each for each in self.about(attempt, Progress)[-1:] if each.phase == phase]

        return (await eventually(latest, f"the phase {phase}"))[0]

    async def file(self, name):
        path = self.folder / name
        return await eventually(lambda: path.exists() and path.read_text(), f"the file {name}")

    def _receive(self, _sender, reports):
        self.reports += reports
