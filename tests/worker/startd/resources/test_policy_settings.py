"""Policies as their owners write them, evaluated in a machine's ads."""

import time

import pytest

from kuntur.shared.classad import ClassAd, is_true
from kuntur.shared.config.templates import POLICIES
from kuntur.shared.errors import KunturError
from kuntur.worker.startd.resources.machine import ExecuteMachine

JOB = ClassAd({"JobUniverse": "5", "ImageSize": "100000"})
TRIGGERS = ("Start", "IS_OWNER", "WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_HOLD")


def slot_of(machine, name="slot1@m", seconds=0, **attributes):
    slot = machine.free_slot(name)
    slot.set("EnteredCurrentActivity", int(time.time()) - seconds)
    for attribute, value in {"KeyboardIdle": 3600, "LoadAvg": 0.0, **attributes}.items():
        slot.set(attribute, value)
    return slot


def true_in(slot):
    return " ".join(name for name in TRIGGERS if is_true(slot.evaluate(name, JOB)))


@pytest.mark.slow
@pytest.mark.parametrize("template", ["Desktop", "UWCS_Desktop"])
@pytest.mark.parametrize(
    ("attributes", "true"),
    [
        ({}, "Start"),
        ({"KeyboardIdle": 600}, "IS_OWNER"),
        ({"LoadAvg": 1.0}, "IS_OWNER"),
        ({"State": "Claimed", "LoadAvg": 1.0, "JobStart": 1, "CpuBusyTime": 60}, "Start"),
        (
            {"State": "Claimed", "LoadAvg": 1.0, "JobStart": 1, "CpuBusyTime": 121},
            "Start WANT_SUSPEND SUSPEND",
        ),
        ({"KeyboardIdle": 5}, "IS_OWNER WANT_SUSPEND SUSPEND"),
        ({"Activity": "Suspended", "seconds": 400, "KeyboardIdle": 301}, "IS_OWNER CONTINUE"),
        ({"Activity": "Suspended", "seconds": 700, "KeyboardIdle": 100}, "IS_OWNER PREEMPT"),
    ],
)
def test_the_desktop_policy(configured, template, attributes, true):
    machine = ExecuteMachine("m", configured(f"use POLICY : {template}"))
    assert true_in(slot_of(machine, **attributes)) == true


def test_a_policy_may_be_built_on_a_template_and_its_macros(configured):
    config = configured(
        "use POLICY : Desktop",
        "StartIdleTime = 5 * $(MINUTE)",
        "WorkHours = (ClockMin >= 480 && ClockMin < 1020 && ClockDay > 0 && ClockDay < 6)",
        "START = ($(START)) && !$(WorkHours) && $(StateTimer) >= 0 && $(CPUIdle)",
        "STARTD_ATTRS = KeyboardBusy",
    )
    machine = ExecuteMachine("m", config)
    assert not config.warnings
    assert true_in(slot_of(machine, KeyboardIdle=301, ClockMin=600, ClockDay=0)) == "Start"
    assert true_in(slot_of(machine, KeyboardIdle=301, ClockMin=600, ClockDay=1)) == "IS_OWNER"
    assert slot_of(machine, KeyboardIdle=1).boolean("KeyboardBusy")


def test_limits_add_to_a_policy_and_overrule_its_patience(configured):
    config = configured(
        "use POLICY : Desktop, Hold_If_Memory_Exceeded, Preempt_If_Runtime_Exceeds(100)",
        "Hot = Celsius > 90",
        "use POLICY : Want_Hold_If(Hot, 7, too hot, sorry)",
    )
    machine = ExecuteMachine("m", config)
    assert true_in(slot_of(machine, KeyboardIdle=5)) == "IS_OWNER WANT_SUSPEND SUSPEND"
    assert true_in(slot_of(machine, TotalJobRunTime=101)) == "Start PREEMPT"
    greedy = slot_of(machine, KeyboardIdle=5, MemoryUsage=9000)
    assert true_in(greedy) == "IS_OWNER SUSPEND PREEMPT WANT_HOLD"
    assert greedy.integer("WANT_HOLD_SUBCODE") == 102
    hot = slot_of(machine, Celsius=95)
    assert (hot.integer("WANT_HOLD_SUBCODE"), hot.string("WANT_HOLD_REASON")) == (
        7,
        "too hot, sorry",
    )


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"Preempt_If", "Want_Hold_If"}))
def test_every_template_is_valid_and_lets_a_job_start_on_an_idle_machine(configured, name):
    config = configured(f"use POLICY : {name}")
    config.check()
    machine = ExecuteMachine("m", config)
    assert true_in(slot_of(machine)).replace(" CONTINUE", "") == "Start"
    assert machine.has_policy == (name != "Always_Run_Jobs")


def test_slots_may_differ(configured):
    config = configured("NUM_SLOTS = 2", "SLOT2_PREEMPT = true", "SLOTS_CONNECTED_TO_KEYBOARD = 1")
    machine = ExecuteMachine("m", config)
    machine.set_unpublished({"KeyboardIdle": "0"})
    first, second = machine.free_slot("slot1@m"), machine.free_slot("slot2@m")
    assert not config.warnings
    assert machine.has_policy
    assert not ExecuteMachine("m", configured()).has_policy
    assert (first.boolean("PREEMPT"), first.integer("KeyboardIdle")) == (False, 0)
    assert second.boolean("PREEMPT")
    assert second.integer("KeyboardIdle") >= 1200


@pytest.mark.parametrize(
    "line",
    [
        "SUSPEND = KeyboardIdle <",
        "PREEMPT = $(Misspelt) && true",
        'START = "true"',
        "SLOT_TYPE_1_KILL = (",
        "STARTD.CONTINUE = 1 2",
        "use POLICY : Preempt_If",
        "STARTD_CRON_X_PERIOD = soon",
        'STARTD_CRON_X_ARGS = "a',
    ],
)
def test_a_bad_policy_is_refused_with_its_file_and_line(configured, line):
    with pytest.raises(KunturError, match="condor_config, line 5"):
        configured(line).check()
