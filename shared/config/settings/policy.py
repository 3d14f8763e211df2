"""When a machine runs, suspends and evicts jobs"""

from ..setting import Setting, at_least, boolean, expression, integer, optional, words


def condition(value: str) -> str:
    """An expression, unless it is plainly one that can be neither true nor false."""
    from ...classad import parse

    if isinstance(parse(expression(value)).constant, str):
        raise ValueError("expected a condition, not a string in quotes")
    return value


START = Setting("START", condition, "true", "Which jobs the machine accepts.")
RANK = Setting("RANK", expression, "0.0", "How much the machine likes a job: its ad's `Rank`.")
IS_OWNER = Setting(
    "IS_OWNER", condition, "false", "When a free slot is in the Owner state, and takes no job."
)
WANT_SUSPEND = Setting(
    "WANT_SUSPEND", condition, "false", "Whether `SUSPEND` applies to a busy job, or `PREEMPT`."
)
SUSPEND = Setting("SUSPEND", condition, "false", "When a job is suspended.")
CONTINUE = Setting("CONTINUE", condition, "true", "When a job that it suspended carries on.")
PREEMPT = Setting("PREEMPT", condition, "false", "When a job must leave, once it has retired.")
WANT_VACATE = Setting(
    "WANT_VACATE", condition, "true", "Whether such a job gets time to save, or is killed at once."
)
KILL = Setting("KILL", condition, "false", "When a job that is leaving gets no more time.")
WANT_HOLD = Setting(
    "WANT_HOLD", condition, "false", "Whether a job that `PREEMPT` sends away is put on hold."
)
WANT_HOLD_REASON = Setting("WANT_HOLD_REASON", expression, "undefined", "Its `HoldReason`.")
WANT_HOLD_SUBCODE = Setting("WANT_HOLD_SUBCODE", expression, "0", "Its `HoldReasonSubCode`.")
MAX_JOB_RETIREMENT_TIME = Setting(
    "MAXJOBRETIREMENTTIME",
    expression,
    "0",
    "Seconds of running that a job is promised before it is evicted. A job may ask for less.",
)
MACHINE_MAX_VACATE_TIME = Setting(
    "MachineMaxVacateTime",
    expression,
    "$(MaxVacateTime)",
    "The most seconds that a job is given to leave after its `kill_sig`.",
)

# By their names in a slot's ad. `SLOT<N>_` or `SLOT_TYPE_<N>_` gives some slots another value.
EXPRESSIONS = {
    "Start": START,
    "Rank": RANK,
    "MaxJobRetirementTime": MAX_JOB_RETIREMENT_TIME,
    "MachineMaxVacateTime": MACHINE_MAX_VACATE_TIME,
    **{each.name: each for each in (IS_OWNER, WANT_SUSPEND, SUSPEND, CONTINUE, PREEMPT, KILL)},
    **{each.name: each for each in (WANT_VACATE, WANT_HOLD, WANT_HOLD_REASON, WANT_HOLD_SUBCODE)},
}

STARTD_JOB_ATTRS = Setting(
    "STARTD_JOB_ATTRS", words, "", "Attributes of a job that are copied into its slot's ad."
)
STARTD_SLOT_ATTRS = Setting(
    "STARTD_SLOT_ATTRS", words, "", "Attributes that all slots see of each, as in `slot2_State`."
)

TERMINAL_DEVICES = Setting(
    "TERMINAL_DEVICES",
    words,
    "pts/[0-9]*",
    "Names or patterns in `/dev` whose input resets `KeyboardIdle`.",
)
CONSOLE_DEVICES = Setting(
    "CONSOLE_DEVICES",
    words,
    "mouse, console, tty[1-9]",
    "Those whose input resets `ConsoleIdle` as well.",
)
USE_LOGIND = Setting(
    "USE_LOGIND", boolean, "true", "Whether a graphical session counts while it is not idle."
)
SLOTS_CONNECTED_TO_KEYBOARD = Setting(
    "SLOTS_CONNECTED_TO_KEYBOARD",
    optional(at_least(0, integer)),
    "",
    "How many slots see the real `KeyboardIdle`. If empty, all do.",
)
SLOTS_CONNECTED_TO_CONSOLE = Setting(
    "SLOTS_CONNECTED_TO_CONSOLE", optional(at_least(0, integer)), "", "The same for `ConsoleIdle`."
)
DISCONNECTED_KEYBOARD_IDLE_BOOST = Setting(
    "DISCONNECTED_KEYBOARD_IDLE_BOOST",
    at_least(0, integer),
    "1200",
    "The other slots have been idle since this many seconds before the startd began.",
)
