"""The macros that policies are written with"""

from ..setting import Setting, text


def _macro(name: str, value: str, meaning: str) -> Setting[str]:
    return Setting(name, text, value, meaning)


START_IDLE_TIME = _macro("StartIdleTime", "15 * $(MINUTE)", "Away this long, and jobs start.")
CONTINUE_IDLE_TIME = _macro("ContinueIdleTime", "5 * $(MINUTE)", "Away this long, and they go on.")
MAX_SUSPEND_TIME = _macro("MaxSuspendTime", "10 * $(MINUTE)", "Suspended this long, and they go.")
MAX_VACATE_TIME = _macro("MaxVacateTime", "10 * $(MINUTE)", "The time that they have to leave.")
BACKGROUND_LOAD = _macro("BackgroundLoad", "0.3", "The load of a machine that no one is using.")
HIGH_LOAD = _macro("HighLoad", "0.5", "The load of one that is in use.")

STATE_TIMER = _macro("StateTimer", "(time() - EnteredCurrentState)", "Seconds in this state.")
ACTIVITY_TIMER = _macro(
    "ActivityTimer", "(time() - EnteredCurrentActivity)", "Seconds in this activity."
)
ACTIVATION_TIMER = _macro(
    "ActivationTimer", "(time() - (JobStart ?: time()))", "Seconds since the job came."
)
CPU_BUSY_TIMER = _macro("CpuBusyTimer", "CpuBusyTime", "Seconds for which `CpuBusy` has held.")

NON_CONDOR_LOAD = _macro("NonCondorLoadAvg", "(LoadAvg - CondorLoadAvg)", "Load from other work.")
CPU_IDLE = _macro("CpuIdle", "($(NonCondorLoadAvg) <= $(BackgroundLoad))", "There is little.")
CPU_BUSY = _macro("CpuBusy", "($(NonCondorLoadAvg) >= $(HighLoad))", "There is much.")
KEYBOARD_BUSY = _macro("KeyboardBusy", "(KeyboardIdle < $(MINUTE))", "Someone is typing.")
KEYBOARD_NOT_BUSY = _macro("KeyboardNotBusy", "(!$(KeyboardBusy))", "No one is.")
CONSOLE_BUSY = _macro("ConsoleBusy", "(ConsoleIdle < $(MINUTE))", "Someone is at the machine.")
MACHINE_BUSY = _macro("MachineBusy", "($(CpuBusy) || $(KeyboardBusy))", "Load or typing.")
JUST_CPU = _macro("JustCpu", "($(CpuBusy) && $(KeyboardNotBusy))", "Load without typing.")

SMALL_JOB = _macro("SmallJob", "(TARGET.ImageSize < 15 * 1024)", "A job under 15 MiB.")
BIG_JOB = _macro("BigJob", "(TARGET.ImageSize >= 50 * 1024)", "One of 50 MiB or more.")
MEDIUM_JOB = _macro("MediumJob", "(!$(SmallJob) && !$(BigJob))", "One in between.")
VANILLA = _macro("VANILLA", "5", "The `JobUniverse` of most jobs.")
IS_VANILLA = _macro("IsVanilla", "(TARGET.JobUniverse == $(VANILLA))", "The job is of it.")
IS_STANDARD = _macro("IsStandard", "(TARGET.JobUniverse == 1)", "It is of the standard universe.")
_LACKING = "Kuntur has no such universe."
IS_MPI = _macro("IsMPI", "false", _LACKING)
IS_VM = _macro("IsVM", "false", _LACKING)
