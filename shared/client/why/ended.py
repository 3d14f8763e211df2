"""Diagnoses a job that has ended, and says how a job's earlier runs ended."""

import re

from ...classad import ClassAd
from ...job import reuse
from ...job.signals import SIGKILL, SIGRTMIN, describe_signal
from ...job.spooling import FETCHED, spools_outputs
from ...job.status import HoldCode, JobStatus
from ...job.sweeps import has_succeeded
from ...protocol.client.diagnosis import SimilarJobs
from ..job_ads import job_id, was_removed_by_a_person
from ..text import in_pool, plural, rough_duration, truncate
from .explanation import CommandLines, Diagnosis, Fact, Suggestion

_SHELL_CODES = {
    126: "A shell gives that code for a command that cannot be executed.",
    127: "A shell gives that code for a command that is not found on the machine.",
}
_SIGNAL_BASE = 128
_OUTGREW_MEMORY = re.compile(r"The job outgrew its RequestMemory, and will run again with (\d+)")


def diagnose_ended(job_class: SimilarJobs, commands: CommandLines) -> Diagnosis:
    job, rerun = job_class.ad, job_class.status.rerun_as
    diagnosis = _removed(job) if job.integer("JobStatus") == JobStatus.REMOVED else _exited(job)
    if rerun:
        return Diagnosis(
            diagnosis.state,
            "rerun",
            f"Already queued again, as cluster {rerun}.",
            [f"Job {job_id(job)}, the first time: {diagnosis.summary}"],
            [Suggestion("To see how that is going", f"kuntur why {rerun}")],
            {"rerun_as": rerun},
            f"{rerun}-{diagnosis.state}" if diagnosis.state != "failed" else str(rerun),
        )
    is_queued = job_class.status.place == "queue" and job.integer("JobStatus") != JobStatus.REMOVED
    if is_queued and spools_outputs(job) and FETCHED not in job:
        notice = f"The outputs wait on the submit host for `condor_transfer_data {job_id(job)[0]}`"
        facts = {**diagnosis.facts, "fetch_notice": notice}
        diagnosis = diagnosis.with_details(f"{notice}.")._replace(facts=facts)
    if diagnosis.state == "done" or "DAGManJobId" in job:
        return diagnosis
    purpose = "Once that is fixed" if diagnosis.state == "failed" else "To queue it again"
    return diagnosis.suggesting(purpose, commands.rerun())


def how_it_exited(job: ClassAd) -> str:
    """Words for the job's latest exit, such as "exited with code 1"; empty if it has had none."""
    if job.boolean("ExitBySignal"):
        return f"was killed by {describe_signal(job.integer('ExitSignal'))}"
    return f"exited with code {job.integer('ExitCode')}" if "ExitCode" in job else ""


def exit_facts(job: ClassAd) -> dict[str, Fact]:
    if job.boolean("ExitBySignal"):
        return {"signal": job.integer("ExitSignal")}
    return {"exit_code": job.integer("ExitCode")} if "ExitCode" in job else {}


def _exited(job: ClassAd) -> Diagnosis:
    summary, facts = f"The program {how_it_exited(job)}.", exit_facts(job)
    if reason := reuse.why_not_run(job):
        source, example = job.string(reuse.REUSED_FROM), [f"Job {job_id(job)}: {reason}"]
        facts |= {"reuse_notice": reason} | ({"reused_from": source} if source else {})
        cause = "reused" if source else "up-to-date"
        return Diagnosis("done", cause, "Finished without having to run.", example, (), facts)
    details = [*_last_run(job), *why_it_runs(job)]
    if job.boolean("ExitBySignal"):
        number = job.integer("ExitSignal")
        if number == SIGKILL:
            details.append(
                "The kernel sends that when a machine runs out of memory; so does kill -9."
            )
        return Diagnosis("failed", "signal", summary, details, (), facts, str(number))
    code, success = job.integer("ExitCode"), job.integer("JobSuccessExitCode")
    if has_succeeded(job):
        return Diagnosis(
            "done", "succeeded", f"Finished well, with exit code {code}.", details, (), facts
        )
    if success:
        details.append(f"Its success_exit_code is {success}.")
    if code in _SHELL_CODES:
        details.append(_SHELL_CODES[code])
    elif 0 < code - _SIGNAL_BASE < SIGRTMIN:
        killer = describe_signal(code - _SIGNAL_BASE)
        details.append(f"A shell gives that code for a command killed by {killer}.")
    return Diagnosis("failed", "exit", summary, details, (), facts, str(code))


def _removed(job: ClassAd) -> Diagnosis:
    reason = job.string("RemoveReason")
    facts: dict[str, Fact] = {"reason": reason}
    if was_removed_by_a_person(job):
        return Diagnosis("removed", "removed", f"Removed: {truncate(reason)}.", facts=facts)
    details = [f"Job {job_id(job)} last {exit_}."] if (exit_ := how_it_exited(job)) else []
    if held := job.string("HoldReason"):
        details.append(f"It was held at the time: {truncate(held)}")
    summary = f"Removed by policy: {truncate(reason)}."
    return Diagnosis("failed", "removed-by-policy", summary, details, (), facts | exit_facts(job))


def _last_run(job: ClassAd) -> list[str]:
    if not (host := job.string("LastRemoteHost")):
        return []
    host += in_pool(job.string("LastRemotePool"))
    tries = job.integer("NumJobCompletions")
    after = f", the last of {plural(tries, 'run')}" if tries > 1 else ""
    seconds = job.real("LastRemoteWallClockTime")
    return [f"Job {job_id(job)} ran for {rough_duration(seconds)} on {host}{after}."]


def why_it_runs(job: ClassAd) -> list[str]:
    """For a job that might have been skipped, or might have reused a result."""
    reason = truncate(job.string(reuse.RUN_REASON))
    return [f"Job {job_id(job)} had to run: {reason}."] if reason else []


def earlier_runs(job: ClassAd) -> list[str]:
    """Sentences on why a job is to start again, or has."""
    name, runs = job_id(job), job.integer("NumJobStarts")
    reason = truncate(job.string("VacateReason"))
    if not runs:
        failures = job.integer("NumStartFailures")
        told = f"Job {name} could not be started {plural(failures, 'time')}"
        return [f"{told}: {reason}." if reason else f"{told}."] if failures else []
    is_idle = job.integer("JobStatus") == JobStatus.IDLE
    began = job.integer("JobCurrentStartDate" if is_idle else "JobLastStartDate")
    if not (began or is_idle):
        return []
    was_over_limit = job.integer("LastHoldReasonCode") == HoldCode.JOB_OUT_OF_RESOURCES
    if job.integer("LastVacateTime", -1) >= began:
        ending = f"it was evicted: {reason}"
        if grown := _OUTGREW_MEMORY.fullmatch(reason):
            ending = f"it ran out of memory and was killed, so it restarts with {grown[1]} MB"
    elif was_over_limit and not job.integer("NumJobCompletions"):
        ending = f"it was killed and held: {truncate(job.string('LastHoldReason')).rstrip('.')}"
    else:
        ending = f"it {how_it_exited(job) or 'did not finish'}"
    host = job.string("LastRemoteHost")
    when = f"{'Last time' if is_idle else 'The time before'}{f', on {host},' if host else ''}"
    return [f"Job {name} has started {plural(runs, 'time')}. {when} {ending}."]
