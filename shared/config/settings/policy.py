"""Settings for when a machine runs, suspends and evicts jobs, and the macros that they use."""

from ..setting import (
    Setting,
    at_least,
    boolean,
    duration,
    expression,
    integer,
    optional,
    text,
    words,
)


def condition(value: str) -> str:
    """An expression, unless it is plainly one that can be neither true nor false."""
    from ...classad import parse

    if isinstance(parse(expression(value)).constant, str):
        raise ValueError("expected a condition, not a string in quotes")
    return value


## Machine policy
START = Setting("START", condition, "true")
"""Which jobs the machine accepts."""
RANK = Setting("RANK", expression, "0.0")
"""How much the machine prefers a job: `Rank` in its ad."""
IS_OWNER = Setting("IS_OWNER", condition, "false")
"""When a free slot is in the Owner state, and takes no job."""
WANT_SUSPEND = Setting("WANT_SUSPEND", condition, "false")
"""If true, `SUSPEND` applies to a busy job; if not, `PREEMPT`."""
SUSPEND = Setting("SUSPEND", condition, "false")
"""When a job is suspended."""
CONTINUE = Setting("CONTINUE", condition, "true")
"""When a suspended job continues."""
PREEMPT = Setting("PREEMPT", condition, "false")
"""When a job must leave, after its retirement time."""
WANT_VACATE = Setting("WANT_VACATE", condition, "true")
"""Whether an evicted job gets time to save its work, rather than being killed at once."""
KILL = Setting("KILL", condition, "false")
"""When a job that is being vacated is killed."""
WANT_HOLD = Setting("WANT_HOLD", condition, "false")
"""Whether a job that `PREEMPT` evicts is held."""
WANT_HOLD_REASON = Setting("WANT_HOLD_REASON", expression, "undefined")
"""The `HoldReason` of a job that `WANT_HOLD` holds."""
WANT_HOLD_SUBCODE = Setting("WANT_HOLD_SUBCODE", expression, "0")
"""The `HoldReasonSubCode` of a job that `WANT_HOLD` holds."""
MAX_JOB_RETIREMENT_TIME = Setting("MAXJOBRETIREMENTTIME", expression, "0")
"""Seconds of running that a job is promised before it is evicted. A job may ask for less."""
MACHINE_MAX_VACATE_TIME = Setting("MachineMaxVacateTime", expression, "$(MaxVacateTime)")
"""The most seconds that a job is given to leave after its `kill_sig`."""

# By their names in a slot's ad. `SLOT<N>_` or `SLOT_TYPE_<N>_` gives some slots another value.
EXPRESSIONS = {
    "Start": START,
    "Rank": RANK,
    "MaxJobRetirementTime": MAX_JOB_RETIREMENT_TIME,
    "MachineMaxVacateTime": MACHINE_MAX_VACATE_TIME,
    **{each.name: each for each in (IS_OWNER, WANT_SUSPEND, SUSPEND, CONTINUE, PREEMPT, KILL)},
    **{each.name: each for each in (WANT_VACATE, WANT_HOLD, WANT_HOLD_REASON, WANT_HOLD_SUBCODE)},
}

STARTD_JOB_ATTRS = Setting("STARTD_JOB_ATTRS", words, "")
"""Attributes of a job that are copied into its slot's ad."""
STARTD_SLOT_ATTRS = Setting("STARTD_SLOT_ATTRS", words, "")
"""Attributes of each slot that all slots see, as `slot2_State`."""

TERMINAL_DEVICES = Setting("TERMINAL_DEVICES", words, "pts/[0-9]*")
"""Names or patterns in `/dev` whose input resets `KeyboardIdle`."""
CONSOLE_DEVICES = Setting("CONSOLE_DEVICES", words, "mouse, console, tty[1-9]")
"""Names or patterns in `/dev` whose input resets `ConsoleIdle` and `KeyboardIdle`."""
USE_LOGIND = Setting("USE_LOGIND", boolean, "true")
"""Whether a graphical session that is not idle counts as use."""
SLOTS_CONNECTED_TO_KEYBOARD = Setting(
    "SLOTS_CONNECTED_TO_KEYBOARD", optional(at_least(0, integer)), ""
)
"""How many slots see the real `KeyboardIdle`. If empty, all do."""
SLOTS_CONNECTED_TO_CONSOLE = Setting(
    "SLOTS_CONNECTED_TO_CONSOLE", optional(at_least(0, integer)), ""
)
"""How many slots see the real `ConsoleIdle`. If empty, all do."""
DISCONNECTED_KEYBOARD_IDLE_BOOST = Setting(
    "DISCONNECTED_KEYBOARD_IDLE_BOOST", at_least(0, duration), "1200"
)
"""Slots that are not connected count as idle since this many seconds before the startd began."""

## Policy macros
START_IDLE_TIME = Setting("StartIdleTime", text, "15 * $(MINUTE)")
"""Seconds for which the keyboard must be idle before jobs start."""
CONTINUE_IDLE_TIME = Setting("ContinueIdleTime", text, "5 * $(MINUTE)")
"""Seconds for which the keyboard must be idle before suspended jobs continue."""
MAX_SUSPEND_TIME = Setting("MaxSuspendTime", text, "10 * $(MINUTE)")
"""Seconds for which a job may stay suspended before it is evicted."""
MAX_VACATE_TIME = Setting("MaxVacateTime", text, "10 * $(MINUTE)")
"""Seconds that an evicted job has to leave."""
BACKGROUND_LOAD = Setting("BackgroundLoad", text, "0.3")
"""The load of a machine that no one is using."""
HIGH_LOAD = Setting("HighLoad", text, "0.5")
"""The load of a machine that is in use."""

STATE_TIMER = Setting("StateTimer", text, "(time() - EnteredCurrentState)")
"""Seconds that the slot has been in its state."""
ACTIVITY_TIMER = Setting("ActivityTimer", text, "(time() - EnteredCurrentActivity)")
"""Seconds that the slot has been in its activity."""
ACTIVATION_TIMER = Setting("ActivationTimer", text, "(time() - (JobStart ?: time()))")
"""Seconds since the job started."""
CPU_BUSY_TIMER = Setting("CpuBusyTimer", text, "CpuBusyTime")
"""Seconds for which `CpuBusy` has held."""

NON_CONDOR_LOAD = Setting("NonCondorLoadAvg", text, "(LoadAvg - CondorLoadAvg)")
"""The load from work other than jobs."""
CPU_IDLE = Setting("CpuIdle", text, "($(NonCondorLoadAvg) <= $(BackgroundLoad))")
"""Load from other work is low."""
CPU_BUSY = Setting("CpuBusy", text, "($(NonCondorLoadAvg) >= $(HighLoad))")
"""Load from other work is high."""
KEYBOARD_BUSY = Setting("KeyboardBusy", text, "(KeyboardIdle < $(MINUTE))")
"""Someone is typing."""
KEYBOARD_NOT_BUSY = Setting("KeyboardNotBusy", text, "(!$(KeyboardBusy))")
"""No one is typing."""
CONSOLE_BUSY = Setting("ConsoleBusy", text, "(ConsoleIdle < $(MINUTE))")
"""Someone is using the machine's console."""
MACHINE_BUSY = Setting("MachineBusy", text, "($(CpuBusy) || $(KeyboardBusy))")
"""Load from other work is high, or someone is typing."""
JUST_CPU = Setting("JustCpu", text, "($(CpuBusy) && $(KeyboardNotBusy))")
"""Load from other work is high, but no one is typing."""

SMALL_JOB = Setting("SmallJob", text, "(TARGET.ImageSize < 15 * 1024)")
"""The job is under 15 MiB."""
BIG_JOB = Setting("BigJob", text, "(TARGET.ImageSize >= 50 * 1024)")
"""The job is 50 MiB or more."""
MEDIUM_JOB = Setting("MediumJob", text, "(!$(SmallJob) && !$(BigJob))")
"""The job is neither small nor big."""
VANILLA = Setting("VANILLA", text, "5")
"""The `JobUniverse` of most jobs."""
IS_VANILLA = Setting("IsVanilla", text, "(TARGET.JobUniverse == $(VANILLA))")
"""The job is in the vanilla universe."""
IS_STANDARD = Setting("IsStandard", text, "(TARGET.JobUniverse == 1)")
"""The job is in the standard universe."""
IS_MPI = Setting("IsMPI", text, "false")
"""Always false, as Kuntur has no such universe."""
IS_VM = Setting("IsVM", text, "false")
"""Always false, as Kuntur has no such universe."""
