"""Discovery through the real bindings, against a library with NVML's interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need_programs

from kuntur.shared.classad import ClassAd

SOURCE = Path(__file__).parents[2] / "support" / "nvml.c"
# The loader reads LD_LIBRARY_PATH when a process starts.
PROGRAM = """
import json, sys
from kuntur.shared.config import load_config
from kuntur.worker.startd.inventory import inventory_attributes, take_inventory
print(json.dumps(inventory_attributes(take_inventory(load_config(), sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def machine_ad(tmp_path_factory):
    need_programs("gcc")
    folder = tmp_path_factory.mktemp("nvml")
    library, config = folder / "libnvidia-ml.so.1", folder / "config"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, SOURCE], check=True)

    def discover(*lines, name="host"):
        config.write_text("\n".join(lines))
        env = {**os.environ, "LD_LIBRARY_PATH": str(folder), "CONDOR_CONFIG": str(config)}
        printed = subprocess.check_output([sys.executable, "-c", PROGRAM, name], env=env)
        return ClassAd(json.loads(printed.splitlines()[-1]))

    return discover


def test_each_gpu_that_answers_is_described(machine_ad):
    ad = machine_ad()
    assert ad.string("DetectedGPUs") == "GPU-aaaa1111, GPU-bbbb2222"
    big, small = ad.evaluate("GPUs_GPU_aaaa1111"), ad.evaluate("GPUs_GPU_bbbb2222")
    names = ("DeviceName", "Capability", "GlobalMemoryMb", "DriverVersion", "MaxSupportedVersion")
    assert [small.evaluate(name) for name in names] == ["Small Card", 7.5, 8192, 12.4, 12040]
    assert big.boolean("ECCEnabled")
    assert "ECCEnabled" not in small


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
