import asyncio

import pytest

from kuntur.shared.agent.types import Launch
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.config import load_config
from kuntur.worker.probes.programs import ProbeError
from kuntur.worker.staging.layout import file_layout
from kuntur.worker.universes.container import Container
from kuntur.worker.universes.java import Java, heap_mib
from kuntur.worker.universes.wrapper import PlacedJob


@pytest.fixture
def config_with(tmp_path, monkeypatch):
    """A configuration in which a setting names a shell script."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def read(setting, script):
        (program := tmp_path / "program").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        (file := tmp_path / "config").write_text(f"{setting} = {program}")
        return load_config(environ={"CONDOR_CONFIG": str(file)})

    return read


@pytest.mark.parametrize("script", ["exit 1", "exit 0"])
@pytest.mark.parametrize(("universe", "setting"), [(Java, "JAVA"), (Container, "SINGULARITY")])
def test_a_program_that_does_not_work_is_not_offered(config_with, universe, setting, script):
    with pytest.raises(ProbeError):
        asyncio.run(universe().probe(config_with(setting, script)))


def test_a_jvm_is_measured_again_only_when_it_changes(config_with):
    def speed(version, figure):
        names = ("vendor", "version", "specification.version", "vm.version")
        script = "".join(f"echo '    java.{name} = {version}'\n" for name in names)
        config = config_with("JAVA", f"{script}echo MFlops {figure}")
        return asyncio.run(Java().probe(config))["JavaMFlops"]

    assert [speed(17, 100), speed(17, 200), speed(21, 300)] == [100, 100, 300]


@pytest.mark.parametrize(("memory", "heap"), [(128, 64), (512, 416), (8192, 7168)])
def test_the_heap_leaves_room_for_the_jvm(memory, heap):
    slot = ClassAd({"Memory": str(memory), "DynamicSlot": "true"})
    assert heap_mib(ClassAd({"RequestMemory": str(memory)}), slot) == heap
    assert heap_mib(ClassAd(), slot) is None


@pytest.mark.parametrize(
    ("attributes", "action", "ending"),
    [
        ({"DockerImage": "a/b:1", "WantDocker": True}, "run", ["docker://a/b:1", "tool", "x"]),
        ({"DockerImage": "docker://a"}, "exec", ["docker://a", "tool", "x"]),
        ({"ContainerImage": "oras://a/b", "Cmd": ""}, "run", ["oras://a/b", "x"]),
        ({"ContainerImage": "--odd.sif"}, "exec", ["/iwd/--odd.sif", "tool", "x"]),
    ],
)
def test_images_are_passed_on_to_apptainer(needs_root, config_with, attributes, action, ending):
    config, container = config_with("SINGULARITY", "echo inside"), Container()
    asyncio.run(container.probe(config))
    values = {"Iwd": "/iwd", "Cmd": "tool", "TransferExecutable": False, **attributes}
    job = ClassAd({name: literal(value) for name, value in values.items()})
    run = PlacedJob(job, ClassAd(), file_layout(job, ClassAd(), "/scratch"), "/scratch", None)
    launch = container.wrap(Launch("", ["tool", "x"], {"APPTAINER_BIND": "/"}, "/iwd"), run, config)
    assert (launch.argv[2], launch.argv[-len(ending) :]) == (action, ending)
    assert "APPTAINER_BIND" not in launch.env
