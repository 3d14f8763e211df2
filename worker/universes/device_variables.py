"""The variables that tell a job which devices are its own."""

import re

from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import startd as settings
from ...shared.config.settings.startd import DeviceVariable
from ...shared.matching.fit import GPUS, custom_resources, device_attribute, requested_amount

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES")
_UUID = re.compile(r"(GPU-|MIG-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def own_devices(job: ClassAd, slot: ClassAd, name: str) -> list[str]:
    """The ids of the job's devices. If it asked for none it has none, even in a static slot."""
    assigned = slot.string(f"Assigned{name}") if requested_amount(job, slot, name) > 0 else ""
    return assigned.split(",") if assigned else []


def device_variables(job: ClassAd, slot: ClassAd, config: Config) -> dict[str, str]:
    offered = slot.string("MachineResources").split()
    env = {}
    for name in custom_resources(slot):
        if name not in offered and f"Assigned{name}" not in slot:
            continue
        ids = own_devices(job, slot, name)
        env[f"_CONDOR_Assigned{name}"] = ",".join(ids)
        built_in = [DeviceVariable(each, "^(CUDA|OCL)") for each in _GPU_VARIABLES if name == GPUS]
        for variable in (*built_in, *config[settings.DEVICE_VARIABLES.member(name)]):
            is_for_driver = name == GPUS and variable.name in _GPU_VARIABLES
            names = [_driver_name(slot, each) for each in ids] if is_for_driver else ids
            edited = (re.sub(variable.pattern, variable.replacement, each) for each in names)
            env[variable.name] = ",".join(edited) or config[settings.UNASSIGNED_VALUE.member(name)]
    return env


def _driver_name(slot: ClassAd, gpu: str) -> str:
    """Its whole UUID, if known: NVML takes no short one, and CUDA's indexes are not NVML's."""
    ad = slot.evaluate(device_attribute(GPUS, gpu))
    if isinstance(ad, ClassAd) and (uuid := _UUID.fullmatch(ad.string("DeviceUuid"))):
        return uuid[0] if uuid[1] else f"GPU-{uuid[0]}"
    return gpu
