"""Finds, sorts and groups slot ads, for the commands and the web pages."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ..classad import ClassAd
from ..collector.host_address import host_of
from ..errors import KunturError
from ..job.sweeps import EVERYONE, quarantine_notices

_NUMBER = re.compile("(?=[0-9])0*([0-9]*)")


def is_named(ad: ClassAd, name: str, attribute: str) -> bool:
    """Whether an attribute of the ad is `name`, in full or with the host's domain left out."""
    return f"{ad.string(attribute).lower()}.".startswith(f"{name.lower()}.")


def slots_named(slots: Sequence[ClassAd], name: str) -> list[ClassAd]:
    """The slots of the one machine that `name` stands for, or the one slot."""
    attribute = "Name" if any(is_named(ad, name, "Name") for ad in slots) else "Machine"
    name = host_of(name)
    exact = [ad for ad in slots if ad.string(attribute).lower() == name.lower()]
    found = exact or [ad for ad in slots if is_named(ad, name, attribute)]
    machines = sorted({ad.string("Machine") for ad in found})
    if not machines:
        raise KunturError(f"ERROR: unknown host {name}")
    if len(machines) > 1:
        raise KunturError(f"ERROR: {name} could be any of {', '.join(machines)}")
    return found


def natural_order(ad: ClassAd) -> tuple[str, str]:
    """A sort key: by machine, then name."""
    return natural_key(ad.string("Machine")), natural_key(ad.string("Name"))


def natural_key(name: str) -> str:
    """A sort key that puts slot2 before slot10, and slot1 before slot1_1."""
    slot, at, host = name.partition("@")
    return f"{_sortable(slot)} {_sortable(host)}" if at else _sortable(name)


@lru_cache(maxsize=1024)
def _sortable(text: str) -> str:
    """Each number begins with its length, after a character that sorts before all others."""
    return _NUMBER.sub(lambda number: f"\0{chr(len(number[1]))}{number[1]}", text)


def grouped(ads: Iterable[ClassAd], key: Callable[[ClassAd], str]) -> dict[str, list[ClassAd]]:
    groups: dict[str, list[ClassAd]] = {}
    for ad in ads:
        groups.setdefault(key(ad), []).append(ad)
    return groups


def quarantine_lines(slots: Iterable[ClassAd]) -> list[str]:
    machines = {slot.string("Machine"): slot for slot in slots}
    return [
        f"{machine} is set aside for {'everyone' if user == EVERYONE else user} "
        f"until {time.strftime('%m/%d %H:%M:%S', time.localtime(until))}: {reason}"
        for machine, slot in machines.items()
        for user, until, reason in quarantine_notices(slot)
    ]
