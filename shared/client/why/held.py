"""Diagnoses a held job from its hold code, and suggests what would let it run."""

import math
import re

from ...classad import ClassAd
from ...job import dependencies, sweeps
from ...job.execution import ENDLESS_WINDOW
from ...job.requests import outgrown_resource
from ...job.status import GENERIC_HOLD_CODES, HoldCode
from ...matching.objections import objections
from ..job_ads import job_id
from ..text import join_names, resource_amount, rough_duration, short_digest, truncate
from .ended import exit_facts, how_it_exited
from .explanation import CommandLines, Diagnosis, Fact, Suggestion
from .pool_view import PoolView

DELIBERATE = ("by-user", "on-submit")
AFTER_FAILURE = "after-failed"

_ONCE_FIXED = "Once that is fixed"
_NO_INPUT = ("input", "An input file could not be read.")
_NO_OUTPUT = ("output", "An output file could not be returned or written.")
_BY_POLICY = ("policy", "A policy expression put it on hold.")
_CAUSES: dict[int, tuple[str, str]] = {
    HoldCode.USER_REQUEST: ("by-user", "Someone put it on hold."),
    HoldCode.SUBMITTED_ON_HOLD: ("on-submit", "It was submitted with hold = true."),
    HoldCode.JOB_POLICY: _BY_POLICY,
    HoldCode.JOB_POLICY_UNDEFINED: _BY_POLICY,
    HoldCode.SYSTEM_POLICY: ("pool-policy", "The pool's policy put it on hold."),
    HoldCode.STARTD_HELD_JOB: ("machine-policy", "Its machine's policy put it on hold."),
    HoldCode.FAILED_TO_CREATE_PROCESS: ("cannot-start", "The program could not be started."),
    HoldCode.UNABLE_TO_OPEN_INPUT: _NO_INPUT,
    HoldCode.UNABLE_TO_OPEN_INPUT_STREAM: _NO_INPUT,
    HoldCode.TRANSFER_INPUT_ERROR: _NO_INPUT,
    HoldCode.UNABLE_TO_OPEN_OUTPUT: _NO_OUTPUT,
    HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM: _NO_OUTPUT,
    HoldCode.TRANSFER_OUTPUT_ERROR: _NO_OUTPUT,
    HoldCode.IWD_ERROR: ("folder", "Its initialdir cannot be entered."),
    HoldCode.UNABLE_TO_INIT_USER_LOG: ("log", "Its event log cannot be written."),
    HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT: ("account", "There is no account for it to run as."),
    HoldCode.MISSED_DEFERRED_EXECUTION_TIME: ("missed-start", "It missed its time to start."),
    HoldCode.INVALID_CRON_SETTINGS: ("schedule", "Its cron schedule is not valid."),
    HoldCode.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: ("input-size", "Its inputs are over their limit."),
    HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: (
        "output-size",
        "Its outputs are over their limit.",
    ),
    HoldCode.JOB_OUT_OF_RESOURCES: ("resources", "It went over one of the machine's limits."),
    HoldCode.FAILED_TO_CHECKPOINT: ("checkpoint", "Its checkpoint could not be saved."),
    HoldCode.JOB_DURATION_EXCEEDED: ("job-duration", "It ran for longer than it is allowed to."),
    HoldCode.JOB_EXECUTE_EXCEEDED: ("execute-duration", "It ran for longer than it is allowed to."),
    HoldCode.OUTLASTS_ALLOCATIONS: ("outlasts-allocations", "It needs more than an allocation."),
    HoldCode.CANARIES_FAILED: ("canaries-failed", "The cluster's canaries all failed alike."),
    HoldCode.INTERNAL_ERROR: ("internal-error", "It met a bug in Kuntur. Tell your administrator."),
}
_DURATIONS: dict[int, tuple[str, str]] = {
    HoldCode.JOB_DURATION_EXCEEDED: ("allowed_job_duration", "AllowedJobDuration"),
    HoldCode.JOB_EXECUTE_EXCEEDED: ("allowed_execute_duration", "AllowedExecuteDuration"),
}
_LIFTED: dict[int, dict[str, str]] = {
    HoldCode.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: {"max_transfer_input_mb": "-1"},
    HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: {"max_transfer_output_mb": "-1"},
    HoldCode.MISSED_DEFERRED_EXECUTION_TIME: {"deferral_window": str(ENDLESS_WINDOW)},
}
# The limit stopped the job, so nobody knows what it needs; a small step would only fail again.
_LEAST_ADVISED = {"Memory": 1024, "Disk": 2**20}
_LEAST_SECONDS = 600


def diagnose_held(job: ClassAd, view: PoolView, commands: CommandLines) -> Diagnosis:
    code, subcode = job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
    reason = job.string("HoldReason")
    facts: dict[str, Fact] = {"reason": reason, "code": code, "subcode": subcode, **exit_facts(job)}
    if code == HoldCode.PREREQUISITE_FAILED:
        return _after_failure(job, commands, facts)
    cause, summary = _CAUSES.get(code, ("held", "It was put on hold."))
    if code == HoldCode.CANARIES_FAILED:  # its advice would leave the canaries out
        reason = _first_sentence(reason)
    details = [f"Job {job_id(job)}: {truncate(reason)}"]
    if resource := outgrown_resource(code, subcode):
        return _outgrown(job, resource, view, commands, facts)
    if exit_ := how_it_exited(job):
        details.append(f"The program last {exit_}.")
    suggestion = Suggestion(
        "To let it run" if cause in DELIBERATE else _ONCE_FIXED, commands.act("condor_release")
    )
    if code in _DURATIONS:
        key, attribute = _DURATIONS[code]
        seconds = max(2 * job.integer(attribute), _LEAST_SECONDS)
        suggestion = Suggestion(
            f"To allow it {rough_duration(seconds)}", commands.rerun(**{key: seconds})
        )
    elif code in _LIFTED:
        suggestion = Suggestion("To run it anyway", commands.rerun(**_LIFTED[code]))
    elif code == HoldCode.CANARIES_FAILED:
        cluster = job.integer("ClusterId")
        suggestion = Suggestion(
            f"{_ONCE_FIXED}, to run the canaries and the rest", f"kuntur rerun {cluster}"
        )
    variant = short_digest(re.sub("[0-9]+", "", reason)) if code in GENERIC_HOLD_CODES else ""
    return Diagnosis("held", cause, summary, details, [suggestion], facts, variant)


def _after_failure(job: ClassAd, commands: CommandLines, facts: dict[str, Fact]) -> Diagnosis:
    failed = [str(cluster) for cluster in sorted(dependencies.failed_clusters(job))]
    summary = "A cluster that it was to start after has not succeeded."
    details = [f"Job {job_id(job)} waits for cluster {join_names(failed)}."] if failed else []
    details += filter(None, [job.string(dependencies.FAILURE)])
    suggestions = [
        Suggestion(purpose, f"kuntur {command} {cluster}")
        for cluster in failed[:1]
        for purpose, command in (
            ("To see what went wrong", "why"),
            (f"{_ONCE_FIXED}, to run what failed and then this", "rerun"),
        )
    ]
    suggestions.append(Suggestion("To start it anyway", commands.act("condor_release")))
    return Diagnosis(
        "held", AFTER_FAILURE, summary, details, suggestions, facts | {"after": failed}
    )


def _first_sentence(reason: str) -> str:
    return reason.partition(". ")[0] + "."


def _outgrown(
    job: ClassAd, resource: str, view: PoolView, commands: CommandLines, facts: dict[str, Fact]
) -> Diagnosis:
    noun = resource.lower()
    asked, used = job.integer(f"Request{resource}"), job.integer(f"{resource}Usage")
    details = [
        f"Job {job_id(job)} asked for {resource_amount(resource, asked)} (request_{noun}), "
        f"and was stopped at {resource_amount(resource, max(asked, used))}."
    ]
    if resource == "Memory" and sweeps.is_auto_memory(job):
        details.append(_first_sentence(job.string("HoldReason")))
    sizes = [
        slot.empty.integer(resource)
        for slot in view.slots()
        if not any(each.lasts for each in objections(job, slot.empty))
    ]
    wanted = 2 ** math.ceil(math.log2(max(2 * asked, 2 * used, _LEAST_ADVISED[resource])))
    advised = min(wanted, max(sizes, default=wanted))
    if advised > asked:
        size = advised if resource == "Memory" else f"{advised}K"
        suggestion = Suggestion("To run it with more", commands.rerun(**{f"request_{noun}": size}))
    else:
        details.append(f"No machine offers more than {resource_amount(resource, advised)}.")
        suggestion = Suggestion(
            f"Once the program needs less {noun}", commands.act("condor_release")
        )
    facts |= {"requested": asked, "used": used}
    return Diagnosis(
        "held", noun, f"It used more {noun} than it asked for.", details, [suggestion], facts
    )
