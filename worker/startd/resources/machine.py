"""The machine as it is configured and measured: its shared ad, and its slots."""

import contextlib
import time

import structlog

from ...shared.classad import Attributes, ClassAd
from ...shared.config import Config
from ...shared.config.settings import pool
from ..cron.cron import EVERY_SLOT
from ..probes.benchmark import probe_speed
from ..probes.gauges import probe_gauges
from ..probes.system import probe_system
from ..starter.assignment import Claim
from . import machine_ad
from .inventory import inventory_attributes, take_inventory
from .layout import LayoutError, divide, equip, machine_totals, slot_types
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
        self._scripted: dict[int, Attributes] = {}
        self._drain: Attributes = {}
        self._universes: Attributes = {}
        self._job_disk_kib = 0
        self._closed = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Changes nothing if it raises."""
        inventory = take_inventory(config, self.name)
        totals = machine_totals(config, self._gauges.free_disk_kib + self._job_disk_kib)
        totals |= {name: stock.amount for name, stock in inventory.items()}
        types = slot_types(config, inventory)
        slots = equip(divide(totals, types), types, inventory)
        extras = {slot.id: machine_ad.slot_attributes(config, slot) for slot in slots}
        self._owners = machine_ad.owners_attributes(config)
        self._described = machine_ad.described(self.name, config, self._probed)
        self._described |= inventory_attributes(inventory)
        self._inventory = inventory
        self.has_policy = any(map(machine_ad.has_policy, [self._owners, *extras.values()]))
        self._noted: Attributes = {}
        self._config, self._totals, self._types, self._extras = config, totals, types, extras
        self.slots.arrange(totals, slots, self._slot_extras(), int(time.time()))
        self._rewrite()

    def measure(self, job_disk_kib: int) -> None:
        """Read the gauges again. The disk that jobs fill counts as theirs, not as lost."""
        self._job_disk_kib = job_disk_kib
        try:
            self._gauges = probe_gauges(self._execute)
        except OSError as error:
            log.warning("probe_failed", error=str(error))
        # Slots that were given fixed amounts of disk keep them when it runs short.
        with contextlib.suppress(LayoutError):
            usable_kib = self._gauges.free_disk_kib + job_disk_kib
            totals = self._totals | machine_totals(self._config, usable_kib)
            slots = equip(divide(totals, self._types), self._types, self._inventory)
            self.slots.arrange(totals, slots, self.slots.extras, int(time.time()))
            self._totals = totals
        self._rewrite()

    def note(self, attributes: Attributes) -> None:
        """Change the ad for the startd's own eyes, until `publish`. What the owner sets stands."""
        self._noted.update(attributes)
        self.ad.update({name: text for name, text in attributes.items() if name not in self._set})

    def publish(self) -> None:
        self.revision += 1

    def set_scripted(self, by_slot: dict[int, Attributes]) -> None:
        self._scripted = by_slot
        self.slots.extras = self._slot_extras()
        self._rewrite()

    def set_universes(self, attributes: Attributes) -> None:
        self._universes = attributes
        self._rewrite()

    def set_drain(self, attributes: Attributes) -> None:
        self._drain = attributes
        self._rewrite()

    def close(self) -> None:
        """Accept no more jobs."""
        self._closed = True
        self._rewrite()

    def free_slot(self, name: str) -> ClassAd | None:
        attributes = self.slots.free_ad(name)
        return None if attributes is None else ClassAd(attributes, self.ad)

    def claimed_slot(self, claim: Claim) -> ClassAd:
        return ClassAd(self.slots.claimed_ad(claim.name), self.ad)

    def _slot_extras(self) -> dict[int, Attributes]:
        return {slot: own | self._scripted.get(slot, {}) for slot, own in self._extras.items()}

    def _rewrite(self) -> None:
        gauges = machine_ad.measured(self._totals, self._gauges, len(self.slots))
        closed: Attributes = {"Requirements": "false"} if self._closed else {}
        self._set = ClassAd(self._owners | self._scripted.get(EVERY_SLOT, {}))
        fresh = ClassAd({**self._described, **self._universes, **gauges, **self._noted})
        for layer in (self._set.own(), self._drain, closed):
            fresh.update(layer)
        if fresh.own() != self.ad.own():
            for name in self.ad.own():
                self.ad.delete(name)
            self.ad.update(fresh.own())
            self.revision += 1
