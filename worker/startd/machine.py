"""The machine as it is configured and measured: its shared ad, and its slots."""

import contextlib
import time

import structlog

from ...shared.classad import Attributes, ClassAd
from ...shared.config import Config
from ...shared.config.settings import pool
from ..probes.benchmark import probe_speed
from ..probes.gauges import probe_gauges
from ..probes.system import probe_system
from . import machine_ad
from .layout import LayoutError, divide, machine_totals, slot_types
from .slots import SlotTable

log = structlog.get_logger()


class Machine:
    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self.slots = SlotTable(name)
        self.ad = ClassAd()  # changed in place, for the slots' ads are chained to it
        self.revision = 0
        self._execute = config[pool.EXECUTE]
        self._probed = {**probe_system(), **probe_speed(), "DaemonStartTime": int(time.time())}
        self._gauges = probe_gauges(self._execute)
        self._job_load = 0.0
        self._job_disk_kib = 0
        self._closed = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Changes nothing if it raises."""
        totals = machine_totals(config, self._gauges.free_disk_kib + self._job_disk_kib)
        types = slot_types(config)
        slots = divide(totals, types)
        extras = {slot.id: machine_ad.slot_attributes(config, slot) for slot in slots}
        self._owners = machine_ad.owners_attributes(config)
        self._described = machine_ad.described(self.name, config, self._probed)
        self._config, self._totals, self._types, self._extras = config, totals, types, extras
        self.slots.arrange(totals, slots, extras, int(time.time()))
        self._rewrite()

    def measure(self, job_load: float, job_disk_kib: int) -> None:
        """Read the gauges again. The disk that jobs fill counts as theirs, not as lost."""
        self._job_load, self._job_disk_kib = job_load, job_disk_kib
        try:
            self._gauges = probe_gauges(self._execute)
        except OSError as error:
            log.warning("probe_failed", error=str(error))
        # Slots that were given fixed amounts of disk keep them when it runs short.
        with contextlib.suppress(LayoutError):
            totals = machine_totals(self._config, self._gauges.free_disk_kib + job_disk_kib)
            self.slots.arrange(totals, divide(totals, self._types), self._extras, int(time.time()))
            self._totals = totals
        self._rewrite()

    def close(self) -> None:
        """Accept no more jobs."""
        self._closed = True
        self._rewrite()

    def free_slot(self, name: str) -> ClassAd | None:
        attributes = self.slots.free_ad(name)
        return None if attributes is None else ClassAd(attributes, self.ad)

    def _rewrite(self) -> None:
        gauges = machine_ad.measured(self._totals, self._gauges, self._job_load, len(self.slots))
        closed: Attributes = {"Requirements": "false"} if self._closed else {}
        fresh = ClassAd({**self._described, **gauges})
        fresh.update(self._owners)
        fresh.update(closed)
        if fresh.own() != self.ad.own():
            for name in self.ad.own():
                self.ad.delete(name)
            self.ad.update(fresh.own())
            self.revision += 1
