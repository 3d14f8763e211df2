"""Diagnoses a job that has a machine: running, transferring files, suspended or stalled."""

from ...job.execution import QUIET_SECONDS, is_stalled, lease_seconds
from ...job.output_names import DELAY_REASON
from ...job.status import JobStatus
from ...protocol.client.diagnosis import SimilarJobs
from ..job_ads import job_id
from ..text import in_pool, rough_duration
from .ended import earlier_runs
from .explanation import CommandLines, Diagnosis, Fact, Suggestion
from .idle import diagnose_deferred

_TRANSFERS = {
    "input": ("transferring-input", "Its input files are being sent to the machine."),
    "output": ("transferring-output", "The program has ended; its output files are coming back."),
}


def with_silent_machine(job_class: SimilarJobs, diagnosis: Diagnosis) -> Diagnosis:
    """Amend a diagnosis that is stale, as the first job's machine has stopped advertising."""
    job, machine = job_class.ad, job_class.status.machine
    detail = (
        f"Unless {machine} is back within the lease of {rough_duration(lease_seconds(job))}, "
        f"job {job_id(job)} then starts again elsewhere."
    )
    if len(job_class.jobs) > 1:
        return diagnosis.with_details(f"{machine} has fallen silent.", detail)
    summary = f"Its machine, {machine}, has fallen silent."
    return Diagnosis(
        diagnosis.state, "machine-silent", summary, [detail], facts={"machine": machine}
    )


def diagnose_running(
    job_class: SimilarJobs, stalled_after: int, commands: CommandLines
) -> Diagnosis:
    diagnosis = _activity(job_class, stalled_after, commands)
    if not (earlier := earlier_runs(job_class.ad)):
        return diagnosis
    variant = "again" if diagnosis.cause == "running" else diagnosis.variant
    return diagnosis._replace(details=[*diagnosis.details, *earlier], variant=variant)


def _activity(job_class: SimilarJobs, stalled_after: int, commands: CommandLines) -> Diagnosis:
    job, scheduling = job_class.ad, job_class.status
    name, host, now = job_id(job), job.string("RemoteHost"), job.integer("ServerTime")
    facts: dict[str, Fact] = {"slot": host}
    place = host + in_pool(job.string("RemotePool"))
    where = (
        f"Job {name} has been on {place} for {rough_duration(now - job.integer('ShadowBday', now))}"
    )
    if job.integer("JobStatus") == JobStatus.SUSPENDED:
        if scheduling.by_policy:
            summary = "Suspended by its machine's policy, as when the machine's owner is back."
            suggestion = Suggestion(
                "To start it afresh elsewhere", commands.act("condor_vacate_job")
            )
            return Diagnosis(
                "running", "suspended-by-machine", summary, [f"{where}."], [suggestion], facts
            )
        suggestion = Suggestion("To let it go on", commands.act("condor_continue"))
        summary = "Suspended with condor_suspend."
        return Diagnosis("running", "suspended", summary, [f"{where}."], [suggestion], facts)
    if scheduling.phase == "input" and job.integer("DeferralTime") > now:
        return diagnose_deferred(job, commands, is_matched=True)
    if scheduling.phase == "output" and (reason := job.string(DELAY_REASON)):
        summary = "The program has ended; its output files wait for room in their folder."
        limit = "They wait for as long as the program ran. Then the job is held."
        details = [f"{where}.", f"Error {reason}", limit]
        return Diagnosis("running", "output-waits-for-room", summary, details, facts=facts)
    if scheduling.phase in _TRANSFERS:
        return Diagnosis("running", *_TRANSFERS[scheduling.phase], [f"{where}."], facts=facts)
    quiet = job.integer(QUIET_SECONDS)
    if "RemoteUserCpu" in job:
        cpu = job.real("RemoteUserCpu") + job.real("RemoteSysCpu")
        where += f", and has used {rough_duration(cpu)} of CPU and {job.integer('MemoryUsage')} MB"
        facts |= {"cpu_seconds": cpu, "quiet_seconds": quiet}
    details, output = [f"{where}."], Suggestion("To see its output", f"condor_tail {name}")
    if is_stalled(job, stalled_after):
        details.append(f"It has been quiet for {rough_duration(quiet)}.")
        restart = Suggestion("To start it afresh", commands.act("condor_vacate_job -fast"))
        summary = "It looks stalled: it has used no CPU and written nothing for a long time."
        return Diagnosis("running", "stalled", summary, details, [output, restart], facts)
    if quiet:
        details.append(f"It has been quiet for the last {rough_duration(quiet)}.")
    return Diagnosis("running", "running", "The program is running.", details, [output], facts)
