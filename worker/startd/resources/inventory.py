"""What a machine has besides cores, memory and disk: declared, reported by a script, or found."""

import os
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, ClassAdSyntaxError, literal, parse
from ...shared.config import Config
from ...shared.config.config import ConfigError
from ...shared.config.settings import resources as settings
from ...shared.matching.devices import GPUS, device_attribute
from ..probes.gpus import Discovery, Gpu, probe_gpus

_SCRIPT_SECONDS = 20
_HTCONDORS_SCRIPT = "condor_gpu_discovery"
_TAKEN = r"(?i)Cpus|Memory|Disk|Swap|Slots?|Name|Machine|State|Activity|Start|Rank|Requirements"
_DISCOVERY_OPTION = re.compile(
    r"-+(repeat|divide)(?:\s+([1-9]\d?)\b)?|-+(?:prop\w*|extra|nested|(?:short-)?uuid|cuda)\b|true"
)


class Device(NamedTuple):
    id: str
    properties: Attributes


class Stock(NamedTuple):
    """One resource. It has devices if its units can be told apart; one may be listed repeatedly."""

    amount: int
    devices: tuple[Device, ...] = ()
    offline: tuple[str, ...] = ()


Inventory = dict[str, Stock]


def take_inventory(config: Config, machine: str) -> Inventory:
    sources = {**config.members(settings.INVENTORY), **config.members(settings.MACHINE_RESOURCE)}
    names = {name.lower(): name for name in [*sources, GPUS]}
    only = {name.lower() for name in config[settings.NAMES]}
    inventory = {}
    for name in (name for key, name in names.items() if key in only or not only):
        found = _find(config, name)
        if isinstance(found, int):
            inventory[name] = Stock(found)
        # A worker that may use none of the host's GPUs must still hide them from its jobs.
        elif found or (name == GPUS and probe_gpus().hides_some):
            offline = config[settings.OFFLINE.member(name)]
            own = _dealt(found, machine, config[settings.WORKERS_ON_HOST] or 1)
            usable = tuple(device for device in own if device.id not in offline)
            withheld = tuple(device.id for device in own if device.id in offline)
            inventory[name] = Stock(len(usable), usable, withheld)
    return inventory


def _find(config: Config, name: str) -> int | list[Device]:
    declared, script = settings.MACHINE_RESOURCE.member(name), settings.INVENTORY.member(name)
    setting = next((each.name for each in (declared, script) if config.lookup(each.name)), None)
    try:
        if re.fullmatch(_TAKEN, name) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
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
        devices.append(Device(gpu.id, _literals(properties)))
    return devices * (sharing.get("divide") or sharing.get("repeat", 1))


def _listed(name: str, stock: int | list[str], report: ClassAd) -> int | list[Device]:
    if isinstance(stock, int):
        if name != GPUS:
            return stock
        if stock > settings.MAX_DEVICES:
            raise ValueError(f"a machine may have at most {settings.MAX_DEVICES} GPUs")
        stock = [f"CUDA{number}" for number in range(stock)]  # jobs must be told which is theirs
    if len({device_attribute(name, each).lower() for each in stock}) < len(set(stock)):
        raise ValueError("ids must differ in more than letter case and punctuation")
    gpus, hides_some = probe_gpus() if name == GPUS else Discovery()
    known = {each: next((gpu for gpu in gpus if gpu.is_named(each)), None) for each in stock}
    offered = [each for each in stock if known[each] or not hides_some]
    return [Device(each, _properties(each, known[each], report)) for each in offered]


def _properties(device: str, gpu: Gpu | None, report: ClassAd) -> Attributes:
    properties = _literals(gpu.properties) if gpu else {}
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
    return _listed(name, settings.stock(str(detected)), report)


def _dealt(devices: Sequence[Device], machine: str, workers: int) -> list[Device]:
    """The workers of a personal pool share a host, so each takes every n-th of its devices."""
    worker = re.match(r"worker(\d+)\.", machine)
    if workers == 1 or not worker:
        return list(devices)
    own = list(dict.fromkeys(device.id for device in devices))[int(worker[1]) - 1 :: workers]
    return [device for device in devices if device.id in own]


def _literals(values: dict[str, object]) -> Attributes:
    return {name: literal(value) for name, value in values.items()}


def inventory_attributes(inventory: Inventory) -> Attributes:
    """What the machine's ad says of it, with a nested ad for each device."""
    ad = {"MachineResources": literal(" ".join(["Cpus", "Memory", "Disk", *inventory]))}
    for name, stock in {GPUS: Stock(0), **inventory}.items():
        ids = [*(device.id for device in stock.devices), *stock.offline]
        ad[name] = ad[f"TotalSlot{name}"] = "0"  # for the slots that have none
        ad[f"Total{name}"] = str(stock.amount)
        ad[f"Detected{name}"] = literal(", ".join(ids) or stock.amount)
        if stock.offline:
            ad[f"Offline{name}"] = literal(",".join(stock.offline))
        for device in stock.devices:
            pairs = {"Id": literal(device.id), **device.properties}.items()
            body = "; ".join(f"{key} = {text}" for key, text in pairs)
            ad[device_attribute(name, device.id)] = f"[ {body} ]"
    return ad
