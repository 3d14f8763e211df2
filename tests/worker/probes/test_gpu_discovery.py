"""Discovery through the real bindings, against a library with NVML's interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.worker.universes.device_variables import device_variables

SOURCE = Path(__file__).parents[2] / "support" / "nvml.c"
BIG, SMALL = "GPU-aaaa1111-0000-4000-8000-000000000001", "GPU-bbbb2222-0000-4000-8000-000000000002"
HALF, BIT = "MIG-cccc3333-0000-5000-8000-000000000003", "MIG-dddd4444-0000-5000-8000-000000000004"
# The loader reads LD_LIBRARY_PATH when a process starts.
PROGRAM = """
import json, sys
from kuntur.shared.config import load_config
from kuntur.worker.startd.resources.inventory import inventory_attributes, take_inventory
print(json.dumps(inventory_attributes(take_inventory(load_config(), sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def machine_ad(need_programs, tmp_path_factory):
    need_programs("gcc")
    folder = tmp_path_factory.mktemp("nvml")
    library, config = folder / "libnvidia-ml.so.1", folder / "config"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, SOURCE], check=True)
    (folder / "libcuda.so.1").symlink_to(library)

    def discover(*lines, name="host", **variables):
        config.write_text("\n".join(lines))
        env = {key: os.environ[key] for key in os.environ if "DEVICE" not in key} | variables
        env |= {"LD_LIBRARY_PATH": str(folder), "CONDOR_CONFIG": str(config)}
        printed = subprocess.check_output([sys.executable, "-c", PROGRAM, name], env=env)
        return ClassAd(json.loads(printed.splitlines()[-1]))

    return discover


def told(machine, config=""):
    """CUDA_VISIBLE_DEVICES of a job that takes all the machine's GPUs."""
    slot, job = ClassAd({}, machine), ClassAd({"RequestGPUs": machine.text("TotalGPUs")})
    slot.set("AssignedGPUs", machine.string("DetectedGPUs").replace(" ", ""))
    return device_variables(job, slot, config_from_text(config))["CUDA_VISIBLE_DEVICES"]


@pytest.mark.slow
def test_each_gpu_that_answers_is_described(machine_ad):
    ad = machine_ad()
    assert ad.string("DetectedGPUs") == "GPU-aaaa1111, GPU-bbbb2222"
    big, small = ad.evaluate("GPUs_GPU_aaaa1111"), ad.evaluate("GPUs_GPU_bbbb2222")
    names = ("DeviceName", "Capability", "GlobalMemoryMb", "DriverVersion", "MaxSupportedVersion")
    assert [small.evaluate(name) for name in names] == ["Small Card", 7.5, 8192, 12.4, 12040]
    assert big.boolean("ECCEnabled")
    assert "ECCEnabled" not in small


@pytest.mark.slow
def test_a_worker_divides_only_the_gpu_that_it_is_dealt(machine_ad):
    lines = ["use FEATURE : GPUs", "GPU_DISCOVERY_EXTRA = -divide 2", "WORKERS_ON_HOST = 2"]
    ad = machine_ad(*lines, name="worker2.host")
    assert ad.string("DetectedGPUs") == "GPU-bbbb2222, GPU-bbbb2222"
    assert ad.evaluate("GPUs_GPU_bbbb2222").integer("GlobalMemoryMb") == 4096


def test_a_declared_gpu_keeps_its_properties(machine_ad):
    ad = machine_ad("MACHINE_RESOURCE_GPUs = CUDA1")
    assert ad.integer("TotalGPUs") == 1
    assert ad.evaluate("GPUs_CUDA1").string("DeviceName") == "Small Card"


def test_discovery_can_be_turned_off(machine_ad):
    assert machine_ad("STARTD_DETECT_GPUS =").integer("TotalGPUs", -1) == 0


@pytest.mark.slow
def test_jobs_get_whole_uuids_however_their_gpus_were_named(machine_ad):
    htcondors = "ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES"
    assert told(machine_ad(), htcondors) == f"{BIG},{SMALL}"
    assert told(machine_ad("MACHINE_RESOURCE_GPUs = CUDA1, GPU-aaaa1111")) == f"{SMALL},{BIG}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "offered"),
    [
        ({"CUDA_VISIBLE_DEVICES": "1"}, SMALL),
        ({"CUDA_VISIBLE_DEVICES": "1", "FASTER_CARD": "1"}, BIG),
        (
            {"CUDA_VISIBLE_DEVICES": "1", "FASTER_CARD": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            SMALL,
        ),
        ({"CUDA_VISIBLE_DEVICES": "GPU-bb, -1, 0"}, SMALL),
        ({"CUDA_VISIBLE_DEVICES": ""}, ""),
        ({"CUDA_VISIBLE_DEVICES": BIT, "MIG_INSTANCES": "2"}, BIT),
        ({"GPU_DEVICE_ORDINAL": "0"}, BIG),
        ({"NVIDIA_VISIBLE_DEVICES": "1"}, SMALL),
        ({"NVIDIA_VISIBLE_DEVICES": "6,7"}, f"{BIG},{SMALL}"),  # in a container that has two
    ],
)
def test_only_gpus_that_the_environment_shows_are_offered(machine_ad, variables, offered):
    assert told(machine_ad(**variables)) == offered


@pytest.mark.slow
def test_the_environment_bounds_declared_gpus_too(machine_ad):
    assert told(machine_ad("MACHINE_RESOURCE_GPUs = 2", CUDA_VISIBLE_DEVICES="1")) == SMALL


@pytest.mark.slow
def test_a_card_in_mig_mode_is_offered_as_its_instances(machine_ad):
    ad = machine_ad(MIG_INSTANCES="2")
    assert told(ad) == f"{HALF},{BIT},{SMALL}"
    instance = ad.evaluate(f"GPUs_{BIT.replace('-', '_')}")
    assert (instance.integer("GlobalMemoryMb"), instance.real("Capability")) == (4864, 8.0)
    assert told(machine_ad(MIG_INSTANCES="0")) == SMALL
