"""condor_status must print from slots that came by column what it would from their whole ads."""

import asyncio
import random
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from kuntur.cli.commands import status
from kuntur.scheduler.schedd.requests.session import Session
from kuntur.scheduler.schedd.requests.slots import send_slots
from kuntur.shared.classad import ClassAd, is_true, parse
from kuntur.shared.client import Schedd
from kuntur.shared.client.connection import RefusedError
from kuntur.shared.config import config_from_text
from kuntur.shared.ipc.packing import unpack

NOW = 1000
# The first text is the usual one. None leaves the attribute out.
MACHINES = {
    "OpSys": ['"LINUX"', '"Ünix"', "7", None],
    "Arch": ['"X86_64"', '"a\\"b"', 'strcat("arm", Cpus)'],
    "OpSysAndVer": ['"Debian13"', None],
    "CondorLoadAvg": ["0.0", None],
    "SetAside": [None, '{[User = "ann"; Until = 5; Reason = "failures"]}'],
    "HasJava": ["true", None],
    "JavaVendor": ['"Sun"'],
    "JavaVersion": ['"17"'],
    "GPUs_0": ['[DeviceName = "Big"]'],
    **{name: ["8", "1e3", None] for name in ("Mips", "KFlops", "TotalCpus", "TotalGPUs")},
    **{name: ["2", "0.5"] for name in ("TotalMemory", "TotalLoadAvg", "KeyboardIdle")},
    "RecentJobStarts": ["40", None],
}
SLOTS = {
    "State": ['"Claimed"', '"Unclaimed"', '"Backfill"', "undefined"],
    "Activity": ['"Busy"', '"Idle"'],
    "Memory": ["128", "-5", "2048.5", "Cpus * 2", 'eval("Cp" + 1)', "((", None],
    "DynamicSlot": ["true", None],
    "PartitionableSlot": [None, "true"],
    "RemoteUser": ['"ann@d"', '"two\nlines"', None],
    "ClientMachine": ['"submit"'],
    "AvailableGPUs": [None, "{GPUs_0}"],
    "GPUs_DeviceName": [None, '"Small"'],
    "GPUs_GlobalMemoryMb": ["4096"],
    "opsys": [None, '"OTHER"'],
    **{name: ["1", "4", "007", None] for name in ("Cpus", "Disk", "GPUs", "TotalSlotGPUs")},
    **{name: ["0.25", "1.5", None] for name in ("LoadAvg", "CondorLoadAvg")},
    **{name: ["900", "20"] for name in ("EnteredCurrentState", "EnteredCurrentActivity")},
}


def drawn(choices, chance, oddness):
    picked = {
        n: chance.choice(t) if chance.random() < oddness else t[0] for n, t in choices.items()
    }
    return {name: text for name, text in picked.items() if text}


def drawn_machines(seed):
    chance = random.Random(seed)
    for number in range(30):
        oddness = chance.choice((0.02, 0.02, 0.5))
        machine = {"Machine": f'"m{number}.d"', **drawn(MACHINES, chance, oddness)}
        slots = [
            {"Name": f'"slot1_{part}@m{number}.d"', **drawn(SLOTS, chance, oddness)}
            for part in chance.sample(range(20), chance.randrange(7))
        ]
        if chance.random() < 0.1:
            slots = [{name.upper(): text for name, text in own.items()} for own in slots]
        yield machine, slots


class ScheddOfMachines(Schedd):
    """Answers with the schedd's own code, or else as a schedd that knows only whole ads."""

    def __init__(self, machines, is_old):
        super().__init__(config=config_from_text())
        self._machines, self._is_old = machines, is_old

    def ads(self, _kind, constraint="", _hosts=()):
        for machine, slots in self._machines:
            parent = ClassAd(machine | {"ServerTime": str(NOW)})
            ads = (ClassAd(own, parent) for own in slots)
            yield from (ad for ad in ads if is_true(parse(constraint or "true").evaluate(ad)))

    def stream(self, request):
        if self._is_old:
            raise RefusedError("A schedd that lacks a request words that by its release.")

        async def machines():
            for each in self._machines:
                yield each

        frames = []
        writer = SimpleNamespace(write=frames.append, drain=lambda: asyncio.sleep(0))
        asyncio.run(send_slots(Session("ann", writer, None), request, machines()))
        return (unpack(frame)[1] for frame in frames)


@pytest.mark.parametrize(
    "options",
    [
        *("", "-compact", "-totals", "-claimed", "-state", "-server", "-java", "-gpus", "m3"),
        "-sort Memory -sort -Cpus -limit 50",
        "-constraint Memory>100&&MY.cpus==1",
        '-constraint MY[strcat("Cp","us")]==1',
        "-af name Memory/2 Arch ServerTime Absent",
        '-af:r Memory eval("Cpus")',
        "-json -attributes opsys,State,Disk",
    ],
)
def test_it_prints_what_whole_ads_would_give(options, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    monkeypatch.setattr("kuntur.scheduler.schedd.requests.slots._ADS_PER_TABLE", 5)

    def printed(schedd):
        monkeypatch.setattr(status, "schedd_or_startds", lambda _: schedd)
        result = CliRunner().invoke(status.command, options.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    for seed in range(2):
        machines = list(drawn_machines(seed))
        whole = printed(ScheddOfMachines(machines, is_old=True))
        assert whole.strip()
        assert printed(ScheddOfMachines(machines, is_old=False)) == whole
