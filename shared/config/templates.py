"""The templates of `use CATEGORY : Name(arguments)`: named groups of settings."""

from collections.abc import Iterator
from functools import partial

from ..macros.source import excerpt
from ..macros.use import used_templates, with_arguments
from .config import ConfigError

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
# The limits that a job may exceed: a macro, its test, a hold's subcode, and the limit in words.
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
    """A template that adds to the policy in force, and overrules suspension and retirement."""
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
    """A template for a cron script, whose program is argument number `program`."""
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


# `$(1:x)` is the first argument or else x; `$(2+:x)` is the second and all after it.
# `$(1)` must be given.
TEMPLATES: dict[str, dict[str, dict[str, str]]] = {
    "ROLE": {"Personal": {"CONDOR_HOST": "$(FULL_HOSTNAME)"}},
    "FEATURE": {
        "PartitionableSlot": {
            "NUM_SLOTS_TYPE_$(1:1)": "1",
            "SLOT_TYPE_$(1:1)": "$(2+:100%)",
            "SLOT_TYPE_$(1:1)_PARTITIONABLE": "true",
        },
        "StaticSlots": {
            "NUM_SLOTS_TYPE_$(1:1)": "$(2:$(NUM_CPUS))",
            "SLOT_TYPE_$(1:1)": "$(3+:auto)",
            "SLOT_TYPE_$(1:1)_PARTITIONABLE": "false",
        },
        "GPUs": {"STARTD_DETECT_GPUS": "-properties $(1+:) $(GPU_DISCOVERY_EXTRA)"},
        **FEATURES,
    },
    "POLICY": POLICIES,
    "SECURITY": {
        # Every caller is identified, and every link beyond loopback is encrypted, in any case.
        **{name: {} for name in ("Strong", "With_Authentication", "get_htcondor_idtokens")},
        **{f"Recommended{version}": {} for version in ("", "_v9_0", "_v24_0")},
        "Host_Based": {"ALLOW_WRITE": "$(FULL_HOSTNAME)", "ALLOW_ADMINISTRATOR": "$(CONDOR_HOST)"},
    },
}


def category(name: str) -> dict[str, dict[str, str]]:
    if name.upper() not in TEMPLATES:
        known = ", ".join(TEMPLATES)
        raise ConfigError(f"`{excerpt(name)}` is not a category of template; they are {known}")
    return TEMPLATES[name.upper()]


def template(category_name: str, name: str) -> dict[str, str]:
    templates = category(category_name)
    for known, lines in templates.items():
        if known.lower() == name.lower():
            return lines
    offered = f"; it has {', '.join(templates)}" if templates else ""
    wanted = f"{category_name.upper()} : {excerpt(name)}"
    raise ConfigError(f"Kuntur has no template `use {wanted}`{offered}")


def expand_use(text: str) -> Iterator[tuple[str, str]]:
    """The names and values that the text after `use` stands for."""
    for category_name, template_name, arguments in used_templates(text):
        fill = partial(with_arguments, arguments=arguments, required=True)
        for name, value in template(category_name, template_name).items():
            yield fill(name), fill(value)
