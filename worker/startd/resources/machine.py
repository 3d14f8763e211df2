"""The machine as it is configured and measured: its shared ad, and its slots."""

import contextlib
import time

import structlog

from ....shared.classad import Attributes, ClassAd
from ....shared.config import Config
from ....shared.config.settings import pool
from ...cron import EVERY_SLOT
from ...probes.system import probe_free_resources, probe_speed, probe_system
from ...starter.launch import Claim
from . import machine_ad
from .inventory import inventory_attributes, take_inventory
from .layout import LayoutError, add_custom_resources, divide, machine_totals, slot_types
from .slots import SlotTable

log = structlog.get_logger()


class ExecuteMachine:
    """This machine's slots, and the ad to which their ads are chained."""

    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self.slots = SlotTable(name)
        self.ad = ClassAd()  # changed in place, for the slots' ads are chained to it
        self.revision = 0
        self._execute = config[pool.EXECUTE]
        self._probed = {**probe_system(), **probe_speed(), "DaemonStartTime": int(time.time())}
        self._free = probe_free_resources(self._execute)
        self._from_cron: dict[int, Attributes] = {}
        self._allocation: Attributes = {}
        self._drain: Attributes = {}
        self._universes: Attributes = {}
        self._job_disk_kib = 0
        self.is_closed = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Take a new configuration. Nothing changes if it is refused."""
        inventory = take_inventory(config, self.name)
        totals = machine_totals(config, self._free.free_disk_kib + self._job_disk_kib)
        totals |= {name: resource.amount for name, resource in inventory.items()}
        types = slot_types(config, inventory)
        slots = add_custom_resources(divide(totals, types), types, inventory)
        extras = {slot.id: machine_ad.slot_attributes(config, slot.id, slot.type) for slot in slots}
        self._owners_attributes = machine_ad.owners_attributes(config)
        self._static = machine_ad.static_attributes(self.name, config, self._probed)
        self._static |= inventory_attributes(inventory)
        self._inventory = inventory
        self.has_policy = any(
            map(machine_ad.has_policy, [self._owners_attributes, *extras.values()])
        )
        self._unpublished: Attributes = {}
        self._config, self._totals, self._types, self._extras = config, totals, types, extras
        self.slots.arrange(totals, slots, self._slot_extras(), int(time.time()))
        self._rebuild_ad()

    def measure(self, job_disk_kib: int) -> None:
        """Measure the free resources. The disk that jobs fill counts as theirs, not as lost."""
        self._job_disk_kib = job_disk_kib
        try:
            self._free = probe_free_resources(self._execute)
        except OSError as error:
            log.warning("probe_failed", error=str(error))
        # Slots that were given fixed amounts of disk keep them when it runs short.
        with contextlib.suppress(LayoutError):
            usable_kib = self._free.free_disk_kib + job_disk_kib
            totals = self._totals | machine_totals(self._config, usable_kib)
            slots = add_custom_resources(divide(totals, self._types), self._types, self._inventory)
            self.slots.arrange(totals, slots, self.slots.extras, int(time.time()))
            self._totals = totals
        self._rebuild_ad()

    def set_unpublished(self, attributes: Attributes) -> None:
        """Change the ad, but send it only after `publish`. The owner's own values win."""
        self._unpublished.update(attributes)
        self.ad.update(
            {name: text for name, text in attributes.items() if name not in self._overrides}
        )

    def publish(self) -> None:
        self.revision += 1

    def set_cron_attributes(self, by_slot: dict[int, Attributes]) -> None:
        self._from_cron = by_slot
        self.slots.extras = self._slot_extras()
        self._rebuild_ad()

    def set_universes(self, attributes: Attributes) -> None:
        self._universes = attributes
        self._rebuild_ad()

    def set_allocation(self, attributes: Attributes) -> None:
        self._allocation = attributes
        self._rebuild_ad()

    def set_drain(self, attributes: Attributes) -> None:
        self._drain = attributes
        self._rebuild_ad()

    def set_closed(self, is_closed: bool) -> None:
        """A closed machine accepts no more jobs."""
        self.is_closed = is_closed
        self._rebuild_ad()

    def free_slot(self, name: str) -> ClassAd | None:
        attributes = self.slots.free_ad(name)
        return None if attributes is None else ClassAd(attributes, self.ad)

    def claimed_slot(self, claim: Claim) -> ClassAd:
        return ClassAd(self.slots.claimed_ad(claim.name), self.ad)

    def _slot_extras(self) -> dict[int, Attributes]:
        return {slot: own | self._from_cron.get(slot, {}) for slot, own in self._extras.items()}

    def _rebuild_ad(self) -> None:
        measured = machine_ad.measured_attributes(self._totals, self._free, len(self.slots))
        closed: Attributes = {"Requirements": "false"} if self.is_closed else {}
        self._overrides = ClassAd(self._owners_attributes | self._from_cron.get(EVERY_SLOT, {}))
        fresh = ClassAd({**self._static, **self._universes, **measured, **self._unpublished})
        for layer in (self._overrides.own(), self._allocation, self._drain, closed):
            fresh.update(layer)
        if fresh.own() != self.ad.own():
            for name in self.ad.own():
                self.ad.delete(name)
            self.ad.update(fresh.own())
            self.revision += 1
