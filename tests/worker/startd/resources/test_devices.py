import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.shared.errors import KunturError
from kuntur.shared.matching.fit import choose_devices, fit
from kuntur.worker.startd.resources.machine import ExecuteMachine
from kuntur.worker.universes.device_variables import device_variables

TWO = "MACHINE_RESOURCE_GPUs = GPU-a, GPU-b"
REPORT = """#!/bin/sh
echo 'DetectedGPUs = "GPU-big, GPU-small"'
echo 'Common = [ DriverVersion = 12.4 ]'
echo 'GPU_big = [ Capability = 8.0 ]'
echo 'GPU_small = [ Capability = 7.5 ]'
"""


def job(**attributes):
    return ClassAd({"Requirements": "true", **attributes})


def take(machine, wanted, name="slot1@m"):
    slot = machine.free_slot(name)
    if not (slot and (size := fit(wanted, slot))):
        return None
    claim = machine.slots.carve(name, size, 0, choose_devices(wanted, slot, size))
    machine.slots.occupy(claim, {})
    return claim


def show(machine, name):
    return [ClassAd(ad, machine.ad).evaluate(name) for ad in machine.slots.ads()]


@pytest.fixture
def unlike(configured, tmp_path):
    (script := tmp_path / "inventory").write_text(REPORT)
    script.chmod(0o755)
    return ExecuteMachine("m", configured(f"MACHINE_RESOURCE_INVENTORY_GPUs = {script}"))


def test_the_humblest_suitable_gpu_is_given(unlike):
    assert take(unlike, job(RequestGPUs="1")).devices == {"GPUs": ("GPU-small",)}
    assert not take(unlike, job(RequestGPUs="1", RequireGPUs="Capability < 8"))
    choosy = job(RequestGPUs="1", RequireGPUs="Capability >= Least", Least="8")
    assert take(unlike, choosy).devices == {"GPUs": ("GPU-big",)}
    assert show(unlike, "GPUs") == [0, 1, 1]
    assert show(unlike, "AssignedGPUs") == ["GPU-big,GPU-small", "GPU-small", "GPU-big"]
    assert show(unlike, "GPUs_DriverVersion") == [12.4] * 3
    assert show(unlike, "GPUs_Capability")[1:] == [7.5, 8.0]
    assert "GPUs_Capability" not in unlike.free_slot("slot1@m")


def test_a_gpu_that_may_have_been_promised_is_not_counted_on(unlike):
    slot = unlike.free_slot("slot1@m")
    slot.set("GPUs", 1)
    assert fit(job(RequestGPUs="1"), slot)
    assert not fit(job(RequestGPUs="1", RequireGPUs="Capability >= 8"), slot)


def test_a_machine_without_gpus_refuses_a_request_for_one(configured):
    assert not take(ExecuteMachine("m", configured("STARTD_DETECT_GPUS =")), job(RequestGPUs="1"))


def test_a_counted_resource_runs_out(configured):
    machine = ExecuteMachine("m", configured("MACHINE_RESOURCE_Licences = 2 + 1"))
    first = take(machine, job(RequestLicences="2"))
    assert not take(machine, job(requestlicences="2"))
    assert take(machine, job())
    assert show(machine, "Licences") == [1, 2, 0]
    machine.slots.release(first, 0)
    assert take(machine, job(RequestLicences="3"))


@pytest.mark.parametrize(
    ("lines", "counts"),
    [
        (["NUM_SLOTS = 4"], [1, 0, 1, 0]),
        (["use FEATURE : StaticSlots(1, 2, 50%)"], [1, 1]),
        (["NUM_SLOTS_TYPE_1 = 1", "NUM_SLOTS_TYPE_2 = 2", "SLOT_TYPE_2 = gpus=1"], [0, 1, 1]),
        (["NUM_SLOTS_TYPE_1 = 1", "SLOT_TYPE_1 = cpus=1 GPUs=50%"], [1]),
        (["OFFLINE_MACHINE_RESOURCE_GPUs = GPU-a"], [1]),
        (["MACHINE_RESOURCE_NAMES = Other"], [0]),
    ],
)
def test_slots_share_the_gpus(configured, lines, counts):
    assert show(ExecuteMachine("m", configured(TWO, *lines)), "GPUs") == counts


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([TWO, "NUM_SLOTS_TYPE_1 = 3", "SLOT_TYPE_1 = gpus=1"], "need 3 GPUs .SLOT_TYPE_1"),
        (["MACHINE_RESOURCE_GPUs = -1"], "5: .*at least 0"),
        (["MACHINE_RESOURCE_GPUs = 9999999"], "5: .*at most 256"),
        (['MACHINE_RESOURCE_GPUs = a"b'], "5: .*expected a count"),
        (["MACHINE_RESOURCE_GPUs = a-1, A_1"], "5: .*must differ"),
        (["MACHINE_RESOURCE_Memory = 1"], "5: .*cannot be named"),
        (["MACHINE_RESOURCE_INVENTORY_Cards = /bin/true"], "5: .*did not print DetectedCards"),
        (["MACHINE_RESOURCE_INVENTORY_Cards = /no/such"], "5: .*No such file"),
        (["STARTD_DETECT_GPUS = -opencl"], "5: .*no option `-opencl`"),
    ],
)
def test_a_bad_declaration_is_explained(configured, lines, message):
    with pytest.raises(KunturError, match=message):
        ExecuteMachine("m", configured(*lines))


def test_a_job_is_told_of_its_own_devices_only(configured):
    config = configured(
        "MACHINE_RESOURCE_GPUs = 3",
        "MACHINE_RESOURCE_Cards = /dev/card0",
        "ENVIRONMENT_FOR_AssignedCards = CARDS CARD=/.*card/c/",
        "ENVIRONMENT_VALUE_FOR_UnAssignedCards = none",
    )
    machine = ExecuteMachine("m", config)

    def told(wanted):
        env = device_variables(wanted, machine.claimed_slot(take(machine, wanted)), config)
        return [env[name] for name in ("CUDA_VISIBLE_DEVICES", "CARDS", "CARD")]

    assert told(job(RequestGPUs="2")) == ["0,1", "none", "none"]
    assert told(job(RequestCards="1")) == ["", "/dev/card0", "c0"]


LAYOUTS = [[TWO], [TWO, "NUM_SLOTS = 2"], ["MACHINE_RESOURCE_GPUs = GPU-b, GPU-c"], []]
STEPS = st.tuples(st.sampled_from(["take", "take", "release", "configure"]), st.integers(0, 7))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, max_size=25))
def test_no_change_of_layout_gives_a_gpu_twice(configured, steps):
    machine, claims = ExecuteMachine("m", configured(TWO)), []
    for step, number in steps:
        if step == "configure":
            machine.configure(configured(*LAYOUTS[number % 4]))
        elif step == "release" and claims:
            machine.slots.release(claims.pop(number % len(claims)), 0)
        elif claim := take(machine, job(RequestGPUs="1"), f"slot{number % 2 + 1}@m"):
            claims.append(claim)
        held = [gpu for claim in claims for gpu in claim.devices["GPUs"]]
        assert len(set(held)) == len(held) == len(claims)
