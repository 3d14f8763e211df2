"""The `use` templates about a machine's policy and its scripts."""

Template = dict[str, str]

_DESKTOP: Template = {
    "START": '(KeyboardIdle > $(StartIdleTime) && ($(CpuIdle) || State != "Unclaimed" '
    '&& State != "Owner"))',
    "WANT_SUSPEND": "(($(IsVanilla) || $(SmallJob) || $(KeyboardNotBusy)) && $(SUSPEND))",
    "SUSPEND": "($(KeyboardBusy) || $(CpuBusyTimer) > 2 * $(MINUTE) && $(ActivationTimer) > 90)",
    "CONTINUE": "(KeyboardIdle > $(ContinueIdleTime) && $(CpuIdle) && $(ActivityTimer) > 10)",
    "PREEMPT": '(Activity == "Suspended" && $(ActivityTimer) > $(MaxSuspendTime) '
    "|| SUSPEND && !WANT_SUSPEND)",
    "WANT_VACATE": "($(IsVanilla) || $(ActivationTimer) > 10 * $(MINUTE))",
    "KILL": "false",
    "MaxJobRetirementTime": "0",
}
_ALWAYS: Template = {
    **dict.fromkeys(["START", "CONTINUE", "WANT_VACATE"], "true"),
    **dict.fromkeys(["WANT_SUSPEND", "SUSPEND", "PREEMPT", "KILL"], "false"),
    "PREEMPTION_REQUIREMENTS": "false",
}
_OWNER_IF_NO_JOB_MAY_START: Template = {"IS_OWNER": "(START =?= false)"}
_RUNTIME: Template = {"MAX_JOB_RUNTIME": "$(1:24 * $(HOUR))"}
# What a job may have too much of: the macro that says so, its value, and a hold's subcode.
_EXCESSES = {
    "Cpus_Exceeded": ("CPU_EXCEEDED", "MY.CpusUsage > Cpus + 0.8", 101, "request_cpus"),
    "Memory_Exceeded": ("MEMORY_EXCEEDED", "MY.MemoryUsage > Memory", 102, "request_memory"),
    "Runtime_Exceeds": (
        "RUNTIME_EXCEEDS",
        "TotalJobRunTime > $(MAX_JOB_RUNTIME)",
        103,
        "the $(MAX_JOB_RUNTIME) seconds that the machine allows",
    ),
    "Disk_Exceeded": ("DISK_EXCEEDED", "MY.DiskUsage > Disk", 104, "request_disk"),
}


def _preempt_if(macro: str) -> Template:
    """Adds to whatever policy there is, and overrules its suspension and retirement."""
    met = f"(($({macro})) =?= true)"
    return {
        "PREEMPT": f"({met} || ($(PREEMPT)))",
        "WANT_SUSPEND": f"(!{met} && ($(WANT_SUSPEND)))",
        "MaxJobRetirementTime": f"({met} ? 0 : ($(MaxJobRetirementTime)))",
    }


def _hold_if(macro: str, subcode: str, reason: str) -> Template:
    met = f"(($({macro})) =?= true)"
    return {
        **_preempt_if(macro),
        "WANT_HOLD": f"({met} || ($(WANT_HOLD)))",
        "WANT_HOLD_SUBCODE": f"({met} ? {subcode} : ($(WANT_HOLD_SUBCODE)))",
        "WANT_HOLD_REASON": f'({met} ? "{reason}" : ($(WANT_HOLD_REASON)))',
    }


def _limits() -> dict[str, Template]:
    templates = {}
    for name, (macro, test, subcode, limit) in _EXCESSES.items():
        defined = {**(_RUNTIME if macro == "RUNTIME_EXCEEDS" else {}), macro: f"({test})"}
        templates[f"Preempt_If_{name}"] = defined | _preempt_if(macro)
        templates[f"Hold_If_{name}"] = defined | _hold_if(
            macro,
            f"$(HOLD_SUBCODE_{macro}:{subcode})",
            f"$(HOLD_REASON_{macro}:The job used more than {limit})",
        )
    return templates


def _script(mode: str, program: int, **more: str) -> Template:
    """`program` is the number of the argument that names it. The rest are its own."""
    settings = {"MODE": mode, "EXECUTABLE": f"$({program})", "ARGS": f"$({program + 1}+:)", **more}
    return {
        "STARTD_CRON_JOBLIST": "$(STARTD_CRON_JOBLIST) $(1)",
        **{f"STARTD_CRON_$(1)_{name}": value for name, value in settings.items()},
    }


def _prefixed(prefix: str, template: Template) -> Template:
    return {prefix + name: value for name, value in template.items()}


POLICIES: dict[str, Template] = {
    "Always_Run_Jobs": {**_ALWAYS, "MaxJobRetirementTime": str(2**31 - 1)},
    "Desktop": _DESKTOP | _OWNER_IF_NO_JOB_MAY_START,
    "UWCS_Desktop": {
        **_prefixed("UWCS_", _DESKTOP),
        **{name: f"$(UWCS_{name})" for name in _DESKTOP},
        **_OWNER_IF_NO_JOB_MAY_START,
    },
    "Limit_Job_Runtimes": {
        **_RUNTIME,
        "MaxJobRetirementTime": "($(MAX_JOB_RUNTIME) + 120)",
        "PREEMPT": "(TotalJobRunTime > $(MAX_JOB_RUNTIME))",
    },
    "Preempt_If": _preempt_if("$(1)"),
    "Want_Hold_If": _hold_if("$(1)", "$(2)", "$(3+)"),
    **_limits(),
}
FEATURES: dict[str, Template] = {
    "StartdCronPeriodic": _script("Periodic", 3, PERIOD="$(2)"),
    "StartdCronOneShot": _script("OneShot", 2, RECONFIG_RERUN="true"),
    "StartdCronContinuous": _script("WaitForExit", 2),
    "Policy_Expr_Fragments": {},  # they are always defined
    "UWCS_Desktop_Policy_Values": _prefixed("UWCS_", _DESKTOP),
    "TestingMode_Policy_Values": _prefixed("TESTINGMODE_", _ALWAYS),
}
