"""Dividing a machine into slots, as SLOT_TYPE_n and its companions say."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from ....shared.config import Config
from ....shared.config.config import ConfigError
from ....shared.config.setting import integer
from ....shared.config.settings import startd as settings
from ....shared.matching.fit import GPUS, RESOURCES, Resources
from .inventory import CustomResource, Device, Inventory

MAX_SLOTS = 4096

# HTCondor reads only the first letter of a resource's name; these are the words in use.
_NAMES = {
    "Cpus": r"c|cpus?|cores?",
    "Memory": r"r|ram|m|mem|memory",
    "Disk": r"d|disk",
    "Swap": r"s|swap|v|virt|virtual_?memory",  # old files divide it, but no job can ask for it
}
_UNITS = {"Cpus": "cores", "Memory": "MiB of memory", "Disk": "KiB of disk"}
_SIZED = ("Memory", "Disk", "Swap")
_KIB = {"k": 1, "m": 2**10, "g": 2**20, "t": 2**30}
_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"

# A part of the machine's total, an amount, or None for `auto`: an equal part of what is left.
Share = Fraction | int | None


class SlotType(NamedTuple):
    """A SLOT_TYPE_n: how many slots of it there are, and their share of each resource."""

    id: int
    copies: int
    partitionable: bool
    shares: dict[str, Share]


class ConfiguredSlot(NamedTuple):
    """A configured slot: static or partitionable."""

    id: int
    type: int
    partitionable: bool
    resources: Resources
    devices: Mapping[str, tuple[Device, ...]] = {}


class LayoutError(ConfigError):
    """The configuration asks for slots that the machine cannot have."""


def machine_totals(config: Config, usable_disk_kib: int) -> Resources:
    memory = config[settings.MEMORY] - config[settings.RESERVED_MEMORY]
    if memory < 1:
        where = config.source(settings.RESERVED_MEMORY.name)
        raise LayoutError("RESERVED_MEMORY leaves no memory for jobs", where)
    disk = (config[settings.DISK] or usable_disk_kib) - config[settings.RESERVED_DISK] * 1024
    return {"Cpus": config[settings.NUM_CPUS], "Memory": memory, "Disk": max(0, disk)}


def slot_types(config: Config, custom: Collection[str] = ()) -> list[SlotType]:
    """`custom` names the resources that the machine has besides cores, memory and disk."""
    counts = {int(key): count for key, count in config.members(settings.NUM_SLOTS_TYPE).items()}
    types = [_slot_type(config, key, n, custom) for key, n in sorted(counts.items()) if n]
    if not types:
        count = config[settings.NUM_SLOTS]
        types = [SlotType(0, count or 1, count is None, dict.fromkeys(RESOURCES))]
    if sum(each.copies for each in types) > MAX_SLOTS:
        raise LayoutError(f"a machine may have at most {MAX_SLOTS} configured slots")
    return types


def _slot_type(config: Config, key: int, count: int, custom: Collection[str]) -> SlotType:
    setting = settings.SLOT_TYPE.member(key)
    try:
        shares = parse_shares(config[setting], custom)
    except ValueError as error:
        raise LayoutError(f"{setting.name}: {error}", config.source(setting.name)) from None
    return SlotType(key, count, config[settings.SLOT_TYPE_PARTITIONABLE.member(key)], shares)


def parse_shares(text: str, custom: Collection[str] = ()) -> dict[str, Share]:
    """Read `cpus=2, memory=1/4, 10%`; a share without a name is for the resources not named."""
    shares: dict[str, Share] = {}
    default = None
    for item in re.split(r",|\s(?=[a-z_]\w*\s*=)", text.lower()):
        name, equals, value = (part.strip() for part in item.partition("="))
        if equals:
            resource = _resource_named(name, custom)
            shares[resource] = _parse_share(value, resource)
        elif name and name != "auto":
            default = _parse_fraction(name)
            if default is None:
                raise ValueError(f"`{name}` needs a resource's name, as in `cpus={name}`")
    return {resource: shares.get(resource, default) for resource in (*RESOURCES, *custom, *shares)}


def _resource_named(name: str, custom: Collection[str]) -> str:
    for resource in (*custom, GPUS):
        if name == resource.lower():
            return resource
    for resource, pattern in _NAMES.items():
        if re.fullmatch(pattern, name):
            return resource
    known = ", ".join(["cpus", "memory", *custom])
    raise ValueError(f"`{name}` is not a resource; a slot has {known} and disk")


def _parse_fraction(text: str) -> Fraction | None:
    if percentage := re.fullmatch(rf"{_NUMBER}\s*%", text):
        return Fraction(percentage[1]) / 100
    if ratio := re.fullmatch(r"(\d{1,18})\s*/\s*([1-9]\d{0,17})", text):
        return Fraction(int(ratio[1]), int(ratio[2]))
    return None


def _parse_share(text: str, resource: str) -> Share:
    if text == "auto":
        return None
    if (fraction := _parse_fraction(text)) is not None:
        return fraction
    if resource in _SIZED and (size := re.fullmatch(rf"{_NUMBER}\s*([kmgt])(i?b)?", text)):
        return int(Fraction(size[1]) * _KIB[size[2]] / (1 if resource == "Disk" else 1024))
    try:
        return integer(text)
    except ValueError:
        raise ValueError(f"`{text}` is not an amount, a fraction, a percentage or `auto`") from None


def divide(totals: Resources, types: list[SlotType]) -> list[ConfiguredSlot]:
    amounts = {resource: _amounts(resource, totals[resource], types) for resource in RESOURCES}
    copies = [each for each in types for _ in range(each.copies)]
    return [
        ConfiguredSlot(
            number, each.id, each.partitionable, {r: amounts[r][each.id] for r in RESOURCES}
        )
        for number, each in enumerate(copies, start=1)
    ]


def add_custom_resources(
    slots: Sequence[ConfiguredSlot], types: list[SlotType], inventory: Inventory
) -> list[ConfiguredSlot]:
    """The slots that `divide` made, with their shares of the custom resources."""
    copies = [each for each in types for _ in range(each.copies)]
    result = list(slots)
    for name, resource in {GPUS: CustomResource(0), **inventory}.items():
        devices = iter(resource.devices)
        for index, count in enumerate(_counts(name, resource.amount, copies)):
            slot = result[index]
            if count:
                slot = slot._replace(resources={**slot.resources, name: count})
            if own := tuple(islice(devices, count)):
                slot = slot._replace(devices={**slot.devices, name: own})
            result[index] = slot
    return result


def _counts(resource: str, total: int, copies: list[SlotType]) -> list[int]:
    """Count each slot's units. A device cannot be split, so earlier slots are rounded up."""
    shares = [each.shares.get(resource) for each in copies]
    stated = [share * total if isinstance(share, Fraction) else share for share in shares]
    needed = sum(filter(None, stated))
    if needed > total or any(share and share < 0 for share in stated):
        origins = ", ".join(dict.fromkeys(map(_origin, copies)))
        wanted = f"{math.ceil(needed)} {resource}"
        raise LayoutError(f"the slots need {wanted} ({origins}), but the machine has {total}")
    equal = Fraction(total - needed, stated.count(None) or 1)
    counts, total_share = [], Fraction()
    for share in stated:
        before, total_share = total_share, total_share + (equal if share is None else share)
        counts.append(math.ceil(total_share) - math.ceil(before))
    return counts


def _amounts(resource: str, total: int, types: list[SlotType]) -> dict[int, int]:
    """By type, what one slot gets of a resource."""
    least = 0 if resource == "Disk" else 1  # a full disk is no fault of the configuration
    stated = {
        each.id: share if isinstance(share, int) else max(least, int(share * total))
        for each in types
        if (share := each.shares[resource]) is not None
    }
    left = total - sum(stated.get(each.id, 0) * each.copies for each in types)
    sharers = sum(each.copies for each in types if each.id not in stated)
    amounts = {each.id: stated.get(each.id, max(least, left // (sharers or 1))) for each in types}
    for key, amount in amounts.items():
        if amount < least:
            raise LayoutError(f"SLOT_TYPE_{key} gives a slot {amount} {_UNITS[resource]}")
    needed = sum(amounts[each.id] * each.copies for each in types)
    if needed > total:
        parts = ", ".join(f"{_origin(each)}: {each.copies} x {amounts[each.id]}" for each in types)
        raise LayoutError(
            f"the slots need {needed} {_UNITS[resource]} ({parts}), but the machine has {total}"
        )
    return amounts


def _origin(slot_type: SlotType) -> str:
    return f"SLOT_TYPE_{slot_type.id}" if slot_type.id else "NUM_SLOTS"
