"""Finds a machine's GPUs and custom resources: declared, reported by a script, or detected."""

import os
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ....shared.classad import Attributes, ClassAd, ClassAdSyntaxError, literal, parse
from ....shared.config import Config
from ....shared.config.config import ConfigError
from ....shared.config.settings import startd as settings
from ....shared.matching.fit import GPUS, device_attribute
from ...probes.gpus import Gpu, GpuDiscovery, probe_gpus
from .machine_ad import literals

_SCRIPT_SECONDS = 20
_HTCONDORS_SCRIPT = "condor_gpu_discovery"
_RESERVED_NAMES = (
    r"(?i)Cpus|Memory|Disk|Swap|Slots?|Name|Machine|State|Activity|Start|Rank|Requirements"
)
_DISCOVERY_OPTION = re.compile(
    r"-+(repeat|divide)(?:\s+([1-9]\d?)\b)?|-+(?:prop\w*|extra|nested|(?:short-)?uuid|cuda)\b|true"
)


class Device(NamedTuple):
    """One unit of a custom resource that has an id, such as a GPU."""

    id: str
    properties: Attributes


class CustomResource(NamedTuple):
    """A resource besides cores, memory and disk. A device that jobs share is listed repeatedly."""

    amount: int
    devices: tuple[Device, ...] = ()
    offline: tuple[str, ...] = ()


Inventory = dict[str, CustomResource]


def take_inventory(config: Config, machine: str) -> Inventory:
    sources = {
        **config.members(settings.RESOURCE_INVENTORY),
        **config.members(settings.MACHINE_RESOURCE),
    }
    names = {name.lower(): name for name in [*sources, GPUS]}
    only = {name.lower() for name in config[settings.RESOURCE_NAMES]}
    inventory = {}
    for name in (name for key, name in names.items() if key in only or not only):
        found = _find(config, name)
        if isinstance(found, int):
            inventory[name] = CustomResource(found)
        # A worker that may use none of the host's GPUs must still hide them from its jobs.
        elif found or (name == GPUS and probe_gpus().hides_some):
            offline = config[settings.OFFLINE_RESOURCE.member(name)]
            own = _share_of_worker(found, machine, config[settings.WORKERS_ON_HOST] or 1)
            usable = tuple(device for device in own if device.id not in offline)
            withheld = tuple(device.id for device in own if device.id in offline)
            inventory[name] = CustomResource(len(usable), usable, withheld)
    return inventory


def _find(config: Config, name: str) -> int | list[Device]:
    declared = settings.MACHINE_RESOURCE.member(name)
    script = settings.RESOURCE_INVENTORY.member(name)
    setting = next((each.name for each in (declared, script) if config.lookup(each.name)), None)
    try:
        if re.fullmatch(_RESERVED_NAMES, name) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(f"a resource cannot be named `{name}`")
        if setting is None:
            options = config[settings.DETECT_GPUS].lower()
            return [] if options in ("", "false") else _discovered(options)
        if setting == declared.name:
            return _listed(name, config[declared], ClassAd())
        program, *arguments = config[script]
        if os.path.basename(program) == _HTCONDORS_SCRIPT:
            return _discovered(" ".join(arguments))
        return _reported(name, _output((program, *arguments)))
    except ValueError as error:
        setting = setting or settings.DETECT_GPUS.name
        raise ConfigError(f"{setting}: {error}", config.source(setting)) from None


def _discovered(options: str) -> list[Device]:
    if unknown := _DISCOVERY_OPTION.sub("", options).split():
        raise ValueError(f"GPU discovery has no option `{unknown[0]}`; try -repeat N or -divide N")
    sharing = {way: int(times or 2) for way, times in _DISCOVERY_OPTION.findall(options) if way}
    devices = []
    for gpu in probe_gpus().gpus:
        properties = dict(gpu.properties)
        if isinstance(memory := properties.get("GlobalMemoryMb"), int):
            properties["GlobalMemoryMb"] = memory // sharing.get("divide", 1)
        devices.append(Device(gpu.id, literals(properties)))
    return devices * (sharing.get("divide") or sharing.get("repeat", 1))


def _listed(name: str, declared: int | list[str], report: ClassAd) -> int | list[Device]:
    if isinstance(declared, int):
        if name != GPUS:
            return declared
        if declared > settings.MAX_DEVICES:
            raise ValueError(f"a machine may have at most {settings.MAX_DEVICES} GPUs")
        # Jobs must be told which is theirs, so each needs an id.
        declared = [f"CUDA{number}" for number in range(declared)]
    if len({device_attribute(name, each).lower() for each in declared}) < len(set(declared)):
        raise ValueError("ids must differ in more than letter case and punctuation")
    gpus, hides_some = probe_gpus() if name == GPUS else GpuDiscovery()
    known = {each: next((gpu for gpu in gpus if gpu.is_named(each)), None) for each in declared}
    offered = [each for each in declared if known[each] or not hides_some]
    return [Device(each, _properties(each, known[each], report)) for each in offered]


def _properties(device: str, gpu: Gpu | None, report: ClassAd) -> Attributes:
    properties = literals(gpu.properties) if gpu else {}
    for part in ("Common", re.sub(r"\W", "_", device)):
        if isinstance(ad := report.evaluate(part), ClassAd):
            properties |= ad.own()
    return {key: text for key, text in properties.items() if key.lower() != "id"}


@cache  # the startd stands still while it runs, so a reconfiguration does not repeat it
def _output(command: tuple[str, ...]) -> str:
    try:
        return subprocess.check_output(
            command, stdin=subprocess.DEVNULL, encoding="utf-8-sig", timeout=_SCRIPT_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise ValueError(str(error)) from None


def _reported(name: str, output: str) -> int | list[Device]:
    report = ClassAd()
    for line in filter(None, map(str.strip, output.splitlines())):
        attribute, _, text = line.partition("=")
        try:
            report.set_text(attribute.strip(), str(parse(text)))
        except ClassAdSyntaxError:
            raise ValueError(f"it printed `{line[:80]}`, which is not `Name = value`") from None
    detected = report.evaluate(f"Detected{name}")
    if not isinstance(detected, int | str):
        raise ValueError(f"it did not print Detected{name} as a count or a string of ids")
    return _listed(name, settings.count_or_ids(str(detected)), report)


def _share_of_worker(devices: Sequence[Device], machine: str, workers: int) -> list[Device]:
    """The workers of a personal pool share a host, so each takes every n-th of its devices."""
    worker = re.match(r"worker(\d+)\.", machine)
    if workers == 1 or not worker:
        return list(devices)
    own = list(dict.fromkeys(device.id for device in devices))[int(worker[1]) - 1 :: workers]
    return [device for device in devices if device.id in own]


def inventory_attributes(inventory: Inventory) -> Attributes:
    """What the machine's ad says of it, with a nested ad for each device."""
    ad = {"MachineResources": literal(" ".join(["Cpus", "Memory", "Disk", *inventory]))}
    for name, resource in {GPUS: CustomResource(0), **inventory}.items():
        ids = [*(device.id for device in resource.devices), *resource.offline]
        ad[name] = ad[f"TotalSlot{name}"] = "0"  # for the slots that have none
        ad[f"Total{name}"] = str(resource.amount)
        ad[f"Detected{name}"] = literal(", ".join(ids) or resource.amount)
        if resource.offline:
            ad[f"Offline{name}"] = literal(",".join(resource.offline))
        for device in resource.devices:
            pairs = {"Id": literal(device.id), **device.properties}.items()
            body = "; ".join(f"{key} = {text}" for key, text in pairs)
            ad[device_attribute(name, device.id)] = f"[ {body} ]"
    return ad
