"""What a job that has a machine is doing."""

from ...shared.client.standing import Crowd
from ...shared.job.outcomes import QUIET_SECONDS, is_stalled
from ...shared.job.output_names import DELAY_REASON
from ...shared.job.status import JobStatus
from ...shared.job.terms import lease_seconds
from .answer import Fact, Finding, Remedy
from .commands import Commands
from .idle import deferred
from .restarts import earlier_runs
from .words import in_pool, job_name, period

_TRANSFERS = {
    "input": ("transferring-input", "Its input files are being sent to the machine."),
    "output": ("transferring-output", "The program has ended; its output files are coming back."),
}


def out_of_touch(crowd: Crowd, finding: Finding) -> Finding:
    """What was last heard of the crowd's first job is stale: its machine has fallen silent."""
    job, machine = crowd.ad, crowd.standing.machine
    detail = (
        f"Unless {machine} is back within the lease of {period(lease_seconds(job))}, "
        f"job {job_name(job)} then starts again elsewhere."
    )
    if len(crowd.jobs) > 1:
        return finding._replace(details=[*finding.details, f"{machine} has fallen silent.", detail])
    summary = f"Its machine, {machine}, has fallen silent."
    return Finding(finding.state, "machine-silent", summary, [detail], facts={"machine": machine})


def running(crowd: Crowd, stalled_after: int, commands: Commands) -> Finding:
    finding = _activity(crowd, stalled_after, commands)
    if not (earlier := earlier_runs(crowd.ad)):
        return finding
    variant = "again" if finding.cause == "running" else finding.variant
    return finding._replace(details=[*finding.details, *earlier], variant=variant)


def _activity(crowd: Crowd, stalled_after: int, commands: Commands) -> Finding:
    job, standing = crowd.ad, crowd.standing
    name, host, now = job_name(job), job.string("RemoteHost"), job.integer("ServerTime")
    facts: dict[str, Fact] = {"slot": host}
    place = host + in_pool(job.string("RemotePool"))
    where = f"Job {name} has been on {place} for {period(now - job.integer('ShadowBday', now))}"
    if job.integer("JobStatus") == JobStatus.SUSPENDED:
        if standing.by_policy:
            summary = "Suspended by its machine's policy, as when the machine's owner is back."
            remedy = Remedy("To start it afresh elsewhere", commands.act("condor_vacate_job"))
            return Finding(
                "running", "suspended-by-machine", summary, [f"{where}."], [remedy], facts
            )
        remedy = Remedy("To let it go on", commands.act("condor_continue"))
        summary = "Suspended with condor_suspend."
        return Finding("running", "suspended", summary, [f"{where}."], [remedy], facts)
    if standing.phase == "input" and job.integer("DeferralTime") > now:
        return deferred(job, commands, is_matched=True)
    if standing.phase == "output" and (reason := job.string(DELAY_REASON)):
        summary = "The program has ended; its output files wait for room in their folder."
        limit = "They wait for as long as the program ran. Then the job is held."
        details = [f"{where}.", f"Error {reason}", limit]
        return Finding("running", "output-waits-for-room", summary, details, facts=facts)
    if standing.phase in _TRANSFERS:
        return Finding("running", *_TRANSFERS[standing.phase], [f"{where}."], facts=facts)
    quiet = job.integer(QUIET_SECONDS)
    if "RemoteUserCpu" in job:
        cpu = job.real("RemoteUserCpu") + job.real("RemoteSysCpu")
        where += f", and has used {period(cpu)} of CPU and {job.integer('MemoryUsage')} MB"
        facts |= {"cpu_seconds": cpu, "quiet_seconds": quiet}
    details, output = [f"{where}."], Remedy("To see its output", f"condor_tail {name}")
    if is_stalled(job, stalled_after):
        details.append(f"It has been quiet for {period(quiet)}.")
        restart = Remedy("To start it afresh", commands.act("condor_vacate_job -fast"))
        summary = "It looks stalled: it has used no CPU and written nothing for a long time."
        return Finding("running", "stalled", summary, details, [output, restart], facts)
    if quiet:
        details.append(f"It has been quiet for the last {period(quiet)}.")
    return Finding("running", "running", "The program is running.", details, [output], facts)
