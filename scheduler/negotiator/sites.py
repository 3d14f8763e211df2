"""Configured slots with the jobs in them, and who would have to leave for another to fit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.matching.devices import device_list, further_resources
from ...shared.matching.fit import Resources
from .search_time import checked_fit
from .supply import MachineView
from .tenants import Tenant, resized, resources_of


class Occupant(NamedTuple):
    tenant: Tenant
    resources: Resources
    work: int  # core-seconds so far, unless it is leaving anyway


class Site(NamedTuple):
    """A partitionable slot, or a static one that is in use."""

    machine: MachineView
    name: str
    ad: ClassAd
    spare: Resources
    occupants: list[Occupant]

    def fit_without(self, job: ClassAd, leavers: Sequence[Occupant]) -> Resources | None:
        ad = resized(self.ad, self.freed_by(leavers))
        for name in further_resources(ad) if self.spare else ():
            held = ",".join(each.tenant.ad.string(f"Assigned{name}") for each in leavers)
            listed = ad.evaluate(f"Available{name}") if held.strip(",") else None
            if isinstance(listed, list):
                ids = [device.string("Id") for device in listed if isinstance(device, ClassAd)]
                ids += filter(None, held.split(","))
                ad.set_text(f"Available{name}", device_list(name, ids))
        return checked_fit(job, ad)

    def freed_by(self, leavers: Iterable[Occupant]) -> Resources:
        free = dict(self.spare)
        for leaver in leavers:
            for name, amount in leaver.resources.items():
                free[name] = free.get(name, 0) + amount
        return free


def sites_of(machine: MachineView, now: float) -> Iterator[Site]:
    parts: dict[int, list[Occupant]] = {}
    for tenant in machine.tenants:
        work = 0 if tenant.is_leaving else tenant.cores * tenant.seconds_run(now)
        occupant = Occupant(tenant, resources_of(tenant.ad), work)
        if tenant.ad.boolean("DynamicSlot"):
            parts.setdefault(tenant.ad.integer("SlotID"), []).append(occupant)
        else:
            yield Site(machine, tenant.ad.string("Name"), tenant.ad, {}, [occupant])
    for name, ad in machine.available.items():
        if occupants := parts.get(ad.integer("SlotID")):
            occupants.sort(key=lambda occupant: occupant.work)
            yield Site(machine, name, ad, machine.unpromised(name, resources_of(ad)), occupants)


def cheapest_leavers(
    site: Site, claim: Resources, willing: Sequence[Occupant]
) -> list[Occupant] | None:
    """Few and early of `willing`, whose leaving makes room; None if not even all would."""

    def suffice(leavers: Iterable[Occupant]) -> bool:
        free = site.freed_by(leavers)
        return all(amount <= free.get(name, 0) for name, amount in claim.items())

    count = next((n for n in range(len(willing) + 1) if suffice(willing[:n])), None)
    if count is None:
        return None
    leavers = list(willing[:count])
    for index in reversed(range(count - 1)):
        if suffice(leavers[:index] + leavers[index + 1 :]):
            del leavers[index]
    # One large job may have less to lose than several small ones together.
    alone = ([each] for each in willing[count:] if len(leavers) > 1 and suffice([each]))
    return min([leavers, *alone], key=work_of)


def turnover_needed(site: Site, claim: Resources) -> tuple[float, float] | None:
    """The part of the smaller jobs, and of all, that must end to make room; None if none must.

    No one knows when a job will end, but the smaller the part, the sooner. Waiting for a job that
    is as large gains nothing, as its room goes to whoever is due in any case.
    """
    lacking = {
        n: lack for n, amount in claim.items() if (lack := amount - site.spare.get(n, 0)) > 0
    }

    def part_of(occupants: Sequence[Occupant]) -> float:
        held = {name: sum(each.resources.get(name, 0) for each in occupants) for name in lacking}
        return max(lack / held[name] if held[name] else math.inf for name, lack in lacking.items())

    smaller = [o for o in site.occupants if any(o.resources.get(n, 0) < claim[n] for n in lacking)]
    return (part_of(smaller), part_of(site.occupants)) if lacking else None


def work_of(occupants: Iterable[Occupant]) -> int:
    return sum(occupant.work for occupant in occupants)
