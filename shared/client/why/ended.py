"""How a job ended."""

import re
import signal

from ...shared.classad import ClassAd
from ...shared.client.standing import Crowd
from ...shared.job.status import JobStatus
from ...shared.job.sweeps import has_succeeded
from .answer import Fact, Finding, Remedy
from .commands import Commands
from .words import clipped, count, in_pool, job_name, period

_BY_A_PERSON = re.compile(r"\(by user [^()]*\)$|^removed with its DAG")
_SHELL_CODES = {
    126: "A shell gives that code for a command that cannot be executed.",
    127: "A shell gives that code for a command that is not found on the machine.",
}
_SIGNAL_BASE = 128


def ended(crowd: Crowd, commands: Commands) -> Finding:
    job, rerun = crowd.ad, crowd.standing.rerun_as
    finding = _removed(job) if job.integer("JobStatus") == JobStatus.REMOVED else _exited(job)
    if rerun:
        return Finding(
            finding.state,
            "rerun",
            f"Already queued again, as cluster {rerun}.",
            [f"Job {job_name(job)}, the first time: {finding.summary}"],
            [Remedy("To see how that is going", f"kuntur why {rerun}")],
            {"rerun_as": rerun},
            f"{rerun}-{finding.state}" if finding.state != "failed" else str(rerun),
        )
    if finding.state == "done" or "DAGManJobId" in job:
        return finding
    purpose = "Once that is mended" if finding.state == "failed" else "To queue it again"
    return finding._replace(remedies=[Remedy(purpose, commands.rerun())])


def how_it_exited(job: ClassAd) -> str:
    """Its latest exit; empty if it has had none."""
    if job.boolean("ExitBySignal"):
        return f"was killed by {_signal(job.integer('ExitSignal'))}"
    return f"exited with code {job.integer('ExitCode')}" if "ExitCode" in job else ""


def exit_facts(job: ClassAd) -> dict[str, Fact]:
    if job.boolean("ExitBySignal"):
        return {"signal": job.integer("ExitSignal")}
    return {"exit_code": job.integer("ExitCode")} if "ExitCode" in job else {}


def _exited(job: ClassAd) -> Finding:
    summary, facts = f"The program {how_it_exited(job)}.", exit_facts(job)
    details = _last_run(job)
    if job.boolean("ExitBySignal"):
        number = job.integer("ExitSignal")
        if number == signal.SIGKILL:
            details.append(
                "The kernel sends that when a machine runs out of memory; so does kill -9."
            )
        return Finding("failed", "signal", summary, details, (), facts, str(number))
    code, success = job.integer("ExitCode"), job.integer("JobSuccessExitCode")
    if has_succeeded(job):
        return Finding(
            "done", "succeeded", f"Finished well, with exit code {code}.", details, (), facts
        )
    if success:
        details.append(f"Its success_exit_code is {success}.")
    if code in _SHELL_CODES:
        details.append(_SHELL_CODES[code])
    elif 0 < code - _SIGNAL_BASE < signal.SIGRTMIN:
        details.append(
            f"A shell gives that code for a command killed by {_signal(code - _SIGNAL_BASE)}."
        )
    return Finding("failed", "exit", summary, details, (), facts, str(code))


def was_removed_by_a_person(job: ClassAd) -> bool:
    return bool(_BY_A_PERSON.search(job.string("RemoveReason")))


def _removed(job: ClassAd) -> Finding:
    reason = job.string("RemoveReason")
    facts: dict[str, Fact] = {"reason": reason}
    if was_removed_by_a_person(job):
        return Finding("removed", "removed", f"Removed: {clipped(reason)}.", facts=facts)
    details = [f"Job {job_name(job)} last {exit_}."] if (exit_ := how_it_exited(job)) else []
    if held := job.string("HoldReason"):
        details.append(f"It was held at the time: {clipped(held)}")
    summary = f"Removed by policy: {clipped(reason)}."
    return Finding("failed", "removed-by-policy", summary, details, (), facts | exit_facts(job))


def _last_run(job: ClassAd) -> list[str]:
    if not (host := job.string("LastRemoteHost")):
        return []
    host += in_pool(job.string("LastRemotePool"))
    tries = job.integer("NumJobCompletions")
    after = f", the last of {count(tries, 'run')}" if tries > 1 else ""
    seconds = job.real("LastRemoteWallClockTime")
    return [f"Job {job_name(job)} ran for {period(seconds)} on {host}{after}."]


def _signal(number: int) -> str:
    if number not in list(signal.Signals):
        return f"signal {number}"
    return f"signal {number} ({signal.Signals(number).name}: {signal.strsignal(number)})"
