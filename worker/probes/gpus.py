"""The NVIDIA GPUs of this host, as the driver's management library (NVML) describes them."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

import structlog

from . import cuda_order

_LIBRARY = "libnvidia-ml.so.1"
_SHORT_UUID = len("GPU-12345678")
_CUDA_SECONDS = 20

log = structlog.get_logger()


class Gpu(NamedTuple):
    """What a job can be given: a whole card, or one MIG instance of a card."""

    id: str  # in ads: the start of a card's UUID, or the whole of an instance's
    uuid: str
    card: str  # the card's UUID
    number: int  # the card's: in NVML's order, or its place in a variable that chose it
    properties: dict[str, object]

    def is_named(self, name: str) -> bool:
        by_uuid = len(name) >= _SHORT_UUID and self.uuid.lower().startswith(name.lower())
        return by_uuid or name in (str(self.number), f"CUDA{self.number}")


class GpuDiscovery(NamedTuple):
    """The GPUs that this process may use, and whether its environment hides others."""

    gpus: tuple[Gpu, ...] = ()
    hides_some: bool = False


@cache
def probe_gpus() -> GpuDiscovery:
    found = visible = _installed()
    if not found:
        return GpuDiscovery(_granted_by_slurm())
    # A container's runtime has applied this one already if NVML shows no more than it names.
    names = _names(os.environ.get("NVIDIA_VISIBLE_DEVICES") or "all")
    if names == ["none"] or (names not in (["all"], ["void"]) and len(names) < len(found)):
        visible = _select(visible, names)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("GPU_DEVICE_ORDINAL"))
    if listed is not None:
        names = _names(listed)
        has_indexes = any(map(str.isdecimal, names))
        visible = _select(_in_cudas_order(visible) if has_indexes else visible, names)
    if len(visible) < len(found):
        log.info("gpus_hidden_by_environment", found=len(found), offered=len(visible))
    return GpuDiscovery(tuple(visible), len(visible) < len(found))


def _granted_by_slurm() -> tuple[Gpu, ...]:
    """Those of the allocation that this runs in, where NVML cannot describe them."""
    listed = os.environ.get("GPU_DEVICE_ORDINAL", "") if "SLURM_JOB_GPUS" in os.environ else ""
    return tuple(Gpu(f"CUDA{n}", "", "", int(n), {}) for n in _names(listed) if n.isdecimal())


def _names(listed: str) -> list[str]:
    return [name.strip().strip("\"'") for name in listed.split(",")]


def _select(gpus: Sequence[Gpu], names: Sequence[str]) -> list[Gpu]:
    """Read a list of devices as CUDA does: it ends at the first name that fits no one device."""

    def named_by(name: str) -> list[Gpu]:
        if name.isdecimal():
            return [gpu for gpu in gpus if gpu.number == int(name)]
        if not re.match(r"(GPU|MIG)-.", name):
            return []
        fitting = [gpu for gpu in gpus if gpu.uuid.startswith(name) or gpu.card.startswith(name)]
        return fitting if len({gpu.card for gpu in fitting}) == 1 else []

    chosen: dict[str, Gpu] = {}
    for number, matching in enumerate(takewhile(bool, map(named_by, names))):
        for gpu in matching:
            chosen.setdefault(gpu.uuid, gpu._replace(number=number))
    return list(chosen.values())


def _in_cudas_order(gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    """Renumber the cards: NVML counts along the bus, but CUDA by default from the fastest."""
    are_alike = len({gpu.properties.get("DeviceName") for gpu in gpus}) == 1
    has_instances = any(gpu.uuid != gpu.card for gpu in gpus)
    if are_alike or has_instances or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return gpus
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-I", cuda_order.__file__]
    try:
        uuids = subprocess.check_output(command, env=env, text=True, timeout=_CUDA_SECONDS).split()
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("cuda_order_unknown", error=str(error))
        return gpus
    return [gpu._replace(number=uuids.index(gpu.uuid)) for gpu in gpus if gpu.uuid in uuids]


def _installed() -> list[Gpu]:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:  # most hosts have no driver, and are spared a slow import
        return []
    import pynvml

    found: list[Gpu] = []
    try:
        pynvml.nvmlInit()
        try:
            for number in range(pynvml.nvmlDeviceGetCount()):
                found += _on_card(pynvml, number)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        log.warning("gpus_not_found", error=str(error))
        return []
    uses = Counter(gpu.id for gpu in found)
    return [gpu if uses[gpu.id] == 1 else gpu._replace(id=gpu.uuid) for gpu in found]


def _on_card(nvml: Any, number: int) -> list[Gpu]:
    """The card itself, or in MIG mode its instances, since CUDA can then use nothing else."""
    try:
        card = nvml.nvmlDeviceGetHandleByIndex(number)
        card_uuid = nvml.nvmlDeviceGetUUID(card)
        if not _is_in_mig_mode(nvml, card):
            properties = _properties(nvml, card, card, card_uuid)
            return [Gpu(card_uuid[:_SHORT_UUID], card_uuid, card_uuid, number, properties)]
        instances = {nvml.nvmlDeviceGetUUID(each): each for each in _instances(nvml, card)}
    except nvml.NVMLError as error:  # such as one that has fallen off the bus
        log.warning("gpu_left_out", number=number, error=str(error))
        return []
    if not instances:
        log.warning("gpu_left_out", number=number, error="it is in MIG mode, with no instance")
    return [
        Gpu(uuid, uuid, card_uuid, number, _properties(nvml, card, instance, uuid))
        for uuid, instance in instances.items()
    ]


def _is_in_mig_mode(nvml: Any, card: object) -> bool:
    try:
        current, _pending = nvml.nvmlDeviceGetMigMode(card)
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        return False
    return bool(current == nvml.NVML_DEVICE_MIG_ENABLE)


def _instances(nvml: Any, card: object) -> Iterator[object]:
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with contextlib.suppress(nvml.NVMLError_NotFound, nvml.NVMLError_NoPermission):
            yield nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)


def _properties(nvml: Any, card: object, device: object, uuid: str) -> dict[str, object]:
    """The attributes of `device`, which is the card or one of its instances."""
    cuda = nvml.nvmlSystemGetCudaDriverVersion
    questions: dict[str, Callable[[], object]] = {
        "DeviceName": lambda: nvml.nvmlDeviceGetName(device),
        "DevicePciBusId": lambda: nvml.nvmlDeviceGetPciInfo(card).busId,
        "Capability": lambda: _dotted(*nvml.nvmlDeviceGetCudaComputeCapability(card)),
        "GlobalMemoryMb": lambda: nvml.nvmlDeviceGetMemoryInfo(device).total // 2**20,
        "ECCEnabled": lambda: bool(nvml.nvmlDeviceGetEccMode(card)[0]),
        "DriverVersion": lambda: _dotted(cuda() // 1000, cuda() % 1000 // 10),
        "MaxSupportedVersion": cuda,
        "NvidiaDriver": nvml.nvmlSystemGetDriverVersion,
    }
    properties: dict[str, object] = {"DeviceUuid": uuid.removeprefix("GPU-")}
    for name, ask in questions.items():
        with contextlib.suppress(nvml.NVMLError):  # not every card or driver knows each
            properties[name] = ask()
    return properties


def _dotted(major: int, minor: int) -> float:
    return float(f"{major}.{minor}")
