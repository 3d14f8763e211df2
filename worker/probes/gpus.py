"""The NVIDIA GPUs of this host, as the driver's management library (NVML) describes them."""

import contextlib
import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import structlog

_LIBRARY = "libnvidia-ml.so.1"
_SHORT_UUID = len("GPU-12345678")

log = structlog.get_logger()


class Gpu(NamedTuple):
    id: str  # the start of its UUID, which CUDA accepts for the whole
    number: int
    properties: dict[str, object]

    def is_named(self, name: str) -> bool:
        uuid = str(self.properties["DeviceUuid"])
        by_uuid = len(name) >= _SHORT_UUID and f"GPU-{uuid}".lower().startswith(name.lower())
        return by_uuid or name in (str(self.number), f"CUDA{self.number}")


@cache
def probe_gpus() -> tuple[Gpu, ...]:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:  # most hosts have no driver, and are spared a slow import
        return ()
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            found = [_describe(pynvml, number) for number in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        log.warning("gpus_not_found", error=str(error))
        return ()
    return tuple(filter(None, found))


def _describe(nvml: Any, number: int) -> Gpu | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(number)
        uuid = nvml.nvmlDeviceGetUUID(handle)
    except nvml.NVMLError as error:  # such as one that has fallen off the bus
        log.warning("gpu_left_out", number=number, error=str(error))
        return None
    cuda = nvml.nvmlSystemGetCudaDriverVersion
    questions: dict[str, Callable[[], object]] = {
        "DeviceName": lambda: nvml.nvmlDeviceGetName(handle),
        "DevicePciBusId": lambda: nvml.nvmlDeviceGetPciInfo(handle).busId,
        "Capability": lambda: _dotted(*nvml.nvmlDeviceGetCudaComputeCapability(handle)),
        "GlobalMemoryMb": lambda: nvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20,
        "ECCEnabled": lambda: bool(nvml.nvmlDeviceGetEccMode(handle)[0]),
        "DriverVersion": lambda: _dotted(cuda() // 1000, cuda() % 1000 // 10),
        "MaxSupportedVersion": cuda,
        "NvidiaDriver": nvml.nvmlSystemGetDriverVersion,
    }
    properties: dict[str, object] = {"DeviceUuid": uuid.removeprefix("GPU-")}
    for name, ask in questions.items():
        with contextlib.suppress(nvml.NVMLError):  # not every card or driver knows each
            properties[name] = ask()
    return Gpu(uuid[:_SHORT_UUID], number, properties)


def _dotted(major: int, minor: int) -> float:
    return float(f"{major}.{minor}")
