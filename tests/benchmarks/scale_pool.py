"""Measure a pool of thousands of simulated machines: python tests/benchmarks/scale_pool.py --help

The brokers, the schedd, the shadow and the negotiator are real. Settings are the defaults. The
pool is filled twice: with one job for each machine, and then with the machines shared out.
"""

import asyncio
import json
import random
import statistics
import sys
import time
from datetime import datetime
from typing import NamedTuple

import campus_site
import click
from processes import CpuMeter, census, pss_bytes
from scale_master import FLEET, LargePool
from scale_queue import table_of
from simulated_machines import Fleet
from systems import MEGABYTE, scratch_folder

from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.collector.machines import BEAT_SECONDS, extra_interval

MACHINES = 5000
FEWEST = 300  # a round for fewer may be too small for the negotiator to log
_PARTS = ("negotiator", "schedd", "shadow", "Redis", "RabbitMQ")
_TRIALS = 15
_PATIENCE_SECONDS = 600
_QUIET_SECONDS = 3
_SHORTEST_WINDOW_SECONDS = 10

# Each line of its input is a kind of job, and is answered with the time at which it was submitted.
_SUBMITTER = """
import json, sys, time, kuntur
for line in sys.stdin:
    commands, count = json.loads(line)
    asked = time.time()
    commands |= {"executable": "/bin/true", "transfer_executable": "false"}
    kuntur.submit(commands, count=count)
    print(asked, flush=True)
"""


def measure(machines):
    """Figures by the title of their row."""
    site = campus_site.machines(machines)
    with scratch_folder() as folder, LargePool(folder, [each.name for each in site]) as pool:
        fleet = Fleet(site, Credentials.read(pool.home.credentials(FLEET)), folder)
        return asyncio.run(_Trial(pool, fleet, site).run())


def report(sizes=(MACHINES // 10, MACHINES)):
    """Yield a Markdown table, with a column for each number of machines."""
    yield table_of("Simulated machines", {f"{size:,}": measure(size) for size in sizes})


class _Delay(NamedTuple):
    begin: float
    end: float


class _Trial:
    def __init__(self, pool, fleet, site):
        self._pool, self._fleet, self._site = pool, fleet, site
        self._figures = {"Cores": sum(machine.resources["Cpus"] for machine in site)}
        self._rest = BEAT_SECONDS + extra_interval(len(site))

    async def run(self):
        brokers = (each for each, part in census(self._pool.system).items() if part == "RabbitMQ")
        self._note(
            {"CPU seconds for RabbitMQ to start": sum(sum(b.cpu_times()[:2]) for b in brokers)}
        )
        self._submitter = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _SUBMITTER),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=self._pool.folder,
            env=self._pool.system.env,
        )
        async with self._fleet:
            with self._pool.negotiator():
                await self._steady("Idle")
            # Jobs gather while there is no negotiator, so the next one meets them all at once.
            for kind in campus_site.jobs(self._site):
                await self._submit(*kind)
            meter = CpuMeter(self._pool.system)
            with self._pool.negotiator():
                await self._full_round("Static slots", meter)
            await self._make_partitionable()
            meter = CpuMeter(self._pool.system)
            with self._pool.negotiator() as negotiator:
                await self._full_round("Partitionable slots", meter)
                await self._steady("Full")
                self._pool.log_every_round(negotiator)
                await self._small_rounds("One slot freed", self._free_a_slot)
                await self._small_rounds("One job submitted", self._submit_a_job)
                await self._listings()
        self._submitter.stdin.close()
        await self._submitter.wait()
        return self._figures | {"Matches that a machine refused": len(self._fleet.refusals)}

    async def _make_partitionable(self):
        while self._fleet.running:  # a job that preempted another may start late
            for machine in self._fleet.machines:
                for attempt in list(machine.running):
                    machine.finish(*attempt)
            await asyncio.sleep(_QUIET_SECONDS)
        for machine in self._fleet.machines:
            machine.arrange(partitionable=True)
        await asyncio.sleep(self._rest)

    async def _full_round(self, slots, meter):
        fleet, launched = self._fleet, time.time()
        await _until(lambda: fleet.running and time.time() - _last_start(fleet) > _QUIET_SECONDS)
        while (shown := await self._running_jobs()) < fleet.running:  # noqa: ASYNC110
            await asyncio.sleep(1)
        used = meter.seconds()
        first = max(self._rounds(launched), key=lambda entry: entry["offers"])
        self._pool.system.check(first["offers"] > 0.9 * shown, "one round did not fill the pool")
        claims = (claim for each in fleet.machines for _, claim, _ in each.running.values())
        busy = sum(claim.resources["Cpus"] for claim in claims)
        begun = _time_of(first) - first["elapsed"]
        self._note(
            {
                f"{slots}, full round: jobs matched": first["offers"],
                f"{slots}: percent of the cores filled": 100 * busy / self._figures["Cores"],
                f"**{slots}, full round: seconds**": first["seconds"],
                f"{slots}, full round: CPU seconds": first["cpu_seconds"],
                f"{slots}: seconds until the last job has started": _last_start(fleet) - begun,
                f"{slots}: seconds from the negotiator's launch to its round": begun - launched,
                **{
                    f"{slots}: CPU ms per start, {part}": 1000 * used[part] / shown
                    for part in _PARTS
                },
            }
        )

    async def _steady(self, state):
        await asyncio.sleep(self._rest + _QUIET_SECONDS)
        meter, begun = CpuMeter(self._pool.system), time.monotonic()
        self._fleet.renewals = 0
        await asyncio.sleep(max(self._rest, _SHORTEST_WINDOW_SECONDS))
        used, seconds = meter.seconds(), time.monotonic() - begun
        if self._fleet.running:
            self._note({f"{state} pool: lease renewals a second": self._fleet.renewals / seconds})
        memory = pss_bytes(census(self._pool.system))
        self._note(
            {f"{state} pool: percent of a core, {p}": 100 * used[p] / seconds for p in _PARTS}
        )
        self._note({f"{state} pool: MB, {part}": memory[part] / MEGABYTE for part in _PARTS})

    async def _small_rounds(self, title, trial):
        delays, rounds = [], []
        while len(delays) < _TRIALS:
            await asyncio.sleep(random.uniform(0.2, 0.5))
            if delay := await trial():
                delays.append(delay.end - delay.begin)
                rounds += [each for each in self._rounds(delay.begin) if each["offers"]]
        seconds = [entry["seconds"] for entry in rounds]
        cpu_seconds = [entry["cpu_seconds"] for entry in rounds]
        self._note(
            {
                f"**{title}: ms for the round**": 1000 * statistics.median(seconds),
                f"{title}: CPU ms for the round": 1000 * statistics.median(cpu_seconds),
                f"{title}: CPU ms for the costliest round": 1000 * max(cpu_seconds),
                f"{title}: ms until a job has started": 1000 * statistics.median(delays),
            }
        )

    async def _free_a_slot(self):
        """None if no job follows, as the machine is being kept for a larger one."""
        pairs = zip(self._fleet.machines, self._site, strict=True)
        machine, attempt = random.choice(
            [
                (machine, attempt)
                for machine, hardware in pairs
                for attempt, (_, claim, _) in machine.running.items()
                if hardware.policy == "server" and claim.resources["Cpus"] >= 4
            ]
        )
        asked = time.time()
        machine.finish(*attempt)
        await _until(lambda: machine.freed > asked)
        await _until(
            lambda: machine.starts[-1] > asked or time.time() > machine.freed + _QUIET_SECONDS
        )
        later = [start for start in machine.starts if start > machine.freed]
        return _Delay(machine.freed, later[0]) if later else None

    async def _submit_a_job(self):
        machine = self._fleet.machines[-1]
        asked = await self._submit(campus_site.EXPRESS_JOB, 1)
        await _until(lambda: machine.starts and machine.starts[-1] > asked)
        return _Delay(asked, machine.starts[-1])

    async def _listings(self):
        one = self._site[0].name
        for command in ("condor_status", "condor_status -totals", f"condor_status {one}"):
            seconds = await asyncio.to_thread(self._pool.system.timed, command, self._pool.folder)
            self._note({f"Seconds for `{command.replace(one, 'MACHINE')}`": seconds})

    async def _submit(self, commands, count):
        self._submitter.stdin.write(f"{json.dumps([commands, count])}\n".encode())
        return float(await self._submitter.stdout.readline())

    async def _running_jobs(self):
        script = "condor_q -totals | tail -2 | grep -o '[0-9]* running' | tail -1"
        printed = await asyncio.to_thread(self._pool.system.shell, script, self._pool.folder)
        return int(printed.split()[0])

    def _note(self, figures):
        """They are shown as they come, since the table is minutes away."""
        self._figures |= figures
        for title, figure in figures.items():
            click.echo(f"{len(self._site)} machines: {title}: {figure:.4g}", err=True)

    def _rounds(self, since):
        entries = map(json.loads, self._pool.negotiator_log.read_text().splitlines())
        return [each for each in entries if each["event"] == "round" and _time_of(each) > since]


def _time_of(entry):
    return datetime.fromisoformat(entry["timestamp"]).timestamp()


def _last_start(fleet):
    return max(machine.starts[-1] for machine in fleet.machines if machine.starts)


async def _until(condition):
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


@click.command()
@click.argument("sizes", metavar="[MACHINES]...", nargs=-1, type=click.IntRange(FEWEST))
def main(sizes):
    """Measure pools of these sizes, by default 500 and 5000, with 100 users and 500 kinds of job.

    Round times are those that the negotiator logs. The larger pool takes some ten minutes.
    """
    click.echo(*(report(sizes) if sizes else report()))


if __name__ == "__main__":
    main()
