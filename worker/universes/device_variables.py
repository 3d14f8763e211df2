"""The variables that tell a job which devices are its own."""

import re

from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import resources as settings
from ...shared.config.settings.resources import Variable
from ...shared.matching.devices import GPUS, further_resources, requested

_GPU_VARIABLES = [
    Variable(name, "^(CUDA|OCL)")
    for name in ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "NVIDIA_VISIBLE_DEVICES")
]


def own_devices(job: ClassAd, slot: ClassAd, name: str) -> list[str]:
    """A job that asked for none has none, even in a static slot that holds some."""
    assigned = slot.string(f"Assigned{name}") if requested(job, slot, name) > 0 else ""
    return assigned.split(",") if assigned else []


def device_variables(job: ClassAd, slot: ClassAd, config: Config) -> dict[str, str]:
    offered = slot.string("MachineResources").split()
    env = {}
    for name in further_resources(slot):
        if name not in offered and f"Assigned{name}" not in slot:
            continue
        ids = own_devices(job, slot, name)
        env[f"_CONDOR_Assigned{name}"] = ",".join(ids)
        built_in = _GPU_VARIABLES if name == GPUS else []
        for variable in (*built_in, *config[settings.ENVIRONMENT.member(name)]):
            listed = ",".join(re.sub(variable.pattern, variable.replacement, each) for each in ids)
            env[variable.name] = listed or config[settings.UNASSIGNED.member(name)]
    return env
