"""What an owner's policy looks at: idleness, load, and what each job has used."""

import time

from ...shared.agent.types import boot_time
from ...shared.classad import Attributes, ClassAd, literal
from ...shared.config import Config
from ...shared.config.settings import policy as settings
from ..probes.devices import Devices
from ..probes.load import Load, Reading, busy_seconds, deal
from ..probes.logind import LastUse, Logind
from ..starter.starter import Starter
from .attempts import Attempts
from .machine import Machine
from .machine_ad import literals
from .preemption import retirement_seconds

_KIB_PER_MIB = 1024


class Senses:
    def __init__(self, machine: Machine, attempts: Attempts, config: Config) -> None:
        self._machine = machine
        self._attempts = attempts
        self._devices = Devices()
        self._logind = Logind()
        self._load = Load(self._reading())
        self._busy_since: dict[str, int] = {}  # by slot
        self._shared: Attributes = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._console = config[settings.CONSOLE_DEVICES]
        self._terminals = [*config[settings.TERMINAL_DEVICES], *self._console]
        self._console_devices = Devices()
        self._uses_logind = config[settings.USE_LOGIND]
        self._shared_names = config[settings.STARTD_SLOT_ATTRS]

    async def ask_logind(self) -> None:
        if self._uses_logind:
            await self._logind.ask(time.time())

    def weigh_load(self) -> None:
        self._load.record(self._reading())

    def refresh(self, now: float) -> None:
        """Bring the ads up to date as the startd sees them. Others see that at intervals."""
        other, jobs = self._load.other, self._load.jobs
        loads = {"LoadAvg": other, "TotalCondorLoadAvg": jobs, "TotalLoadAvg": other + jobs}
        rounded = {name: round(load, 2) for name, load in loads.items()}
        self._machine.note(literals({**rounded, **self._idleness(now)}))
        for starter in self._attempts:
            self._describe_job(starter, now)
        self._deal_load(other, int(now))
        if self._shared_names:
            self._share_among_slots()

    def _reading(self) -> Reading:
        now = boot_time()
        current = (each.meter.cpu_by(now, each.phase == "running") for each in self._attempts)
        return Reading(now, busy_seconds(), self._attempts.past_cpu + sum(current))

    def _idleness(self, now: float) -> dict[str, object]:
        graphical = self._logind.latest if self._uses_logind else LastUse()
        booted = now - boot_time()
        console = max(self._console_devices.last_use(self._console, now), graphical.at_console)
        keyboard = max(self._devices.last_use(self._terminals, now), graphical.anywhere)
        return {
            "KeyboardIdle": max(0, int(now - (keyboard or booted))),
            "ConsoleIdle": max(0, int(now - (console or booted))),
        }

    def _describe_job(self, starter: Starter, now: float) -> None:
        meter, ran = starter.meter, starter.run_seconds(now)
        cores = round(meter.load, 2) if starter.phase == "running" else 0.0
        facts: dict[str, object] = {
            "CondorLoadAvg": cores,
            "CpusUsage": cores,
            "TotalJobRunTime": ran,
            "TotalJobSuspendTime": int(meter.suspended_seconds(now)),
            "RetirementTimeRemaining": max(0, retirement_seconds(starter.job, starter.slot) - ran),
            "DiskUsage": meter.disk_kib,
        }
        if kib := meter.latest.peak_memory_kib:
            facts.update(ImageSize=kib, ResidentSetSize=kib, MemoryUsage=-(-kib // _KIB_PER_MIB))
        self._machine.slots.annotate(starter.assignment.claim, literals(facts))

    def _deal_load(self, other: float, now: int) -> None:
        """Other work counts against free cores first, so that it disturbs few jobs."""
        slots = self._machine.slots
        ads = sorted(self._slot_ads(), key=lambda ad: ("JobId" in ad, ad.integer("SlotID")))
        busy_since = {}
        for ad, share in zip(ads, deal(other, [ad.integer("Cpus") for ad in ads]), strict=True):
            name = ad.string("Name")
            # A partitionable slot's free cores come and go, so it stands for the whole machine.
            load = other if "PartitionableSlot" in ad else share + ad.real("CondorLoadAvg")
            facts = {"LoadAvg": literal(round(load, 2))}
            ad.update(facts)
            if is_busy := ad.boolean("CpuBusy"):
                busy_since[name] = self._busy_since.get(name, now)
            facts.update(
                CpuIsBusy=literal(is_busy), CpuBusyTime=str(now - busy_since.get(name, now))
            )
            slots.annotate_named(name, facts)
        self._busy_since = busy_since

    def _share_among_slots(self) -> None:
        shared = {
            f"slot{ad.integer('SlotID')}_{name}": literal(ad.evaluate(name))
            for ad in self._slot_ads()
            for name in self._shared_names
            if "DynamicSlot" not in ad
        }
        self._machine.note(shared)
        if shared != self._shared:
            self._shared = shared
            self._machine.publish()

    def _slot_ads(self) -> list[ClassAd]:
        return [ClassAd(own, self._machine.ad) for own in self._machine.slots.ads()]
