import shutil

import pytest

from kuntur.shared.system.os_release import describe_release
from kuntur.worker.probes.system import describe_processor, probe_free_resources, probe_speed


@pytest.mark.parametrize(
    ("release", "name", "version"),
    [
        ({"ID": "debian", "VERSION_ID": "12"}, "Debian12", 1200),
        ({"ID": "ubuntu", "VERSION_ID": "22.04"}, "Ubuntu22", 2204),
        ({"ID": "almalinux", "VERSION_ID": "9.4"}, "AlmaLinux9", 904),
        ({}, "Linux0", 0),
    ],
)
def test_distributions_have_htcondors_names(release, name, version):
    described = describe_release(release)
    assert (described["OpSysAndVer"], described["OpSysVer"]) == (name, version)


def test_the_level_is_the_highest_whose_flags_are_all_there():
    flags = "lm cmov cx8 fpu fxsr mmx syscall sse sse2 cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
    described = describe_processor(f"model\t: 85\ncache size\t: 512 KB\nflags\t: {flags} avx\n")
    assert described == {
        "Microarch": "x86_64-v2",
        "CpuModelNumber": 85,
        "CpuCacheSize": 512,
        **dict.fromkeys(["has_ssse3", "has_sse4_1", "has_sse4_2", "has_avx"], True),
    }


def test_other_processors_have_no_level():
    assert describe_processor("processor\t: 0\nFeatures\t: fp asimd\n") == {}


def test_speed_and_gauges_are_plausible(tmp_path):
    speed, free = probe_speed(), probe_free_resources(tmp_path)
    assert 1e3 < speed["KFlops"] < 1e9
    assert 10 < speed["Mips"] < 1e7
    assert 0 < free.free_disk_kib <= shutil.disk_usage(tmp_path).total // 1024
    assert free.virtual_memory_kib > 100_000
