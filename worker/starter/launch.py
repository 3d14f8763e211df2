"""What the agent is asked to start."""

from ...shared.agent.launching import ad_file
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.job import checkpoints
from ...shared.job.arguments import QuotingError
from ...shared.job.hold_codes import HoldCode
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE, command_line, launch_environment
from ...shared.job.terms import CannotStartError, stack_bytes
from ..staging import Layout
from .assignment import Note


def make_launch(note: Note, job: ClassAd, slot: ClassAd, layout: Layout, user: str) -> Launch:
    scratch, claim = note.assignment.scratch, note.assignment.claim
    cpus = claim.resources["Cpus"]
    try:
        argv = command_line(job, layout.executable)
        env = launch_environment(
            job, user=user, scratch=scratch, cwd=layout.folder, cpus=cpus, slot=claim.name
        )
    except QuotingError as error:
        raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, str(error)) from None
    has_run = bool(note.earlier or job.integer("NumJobStarts") or checkpoints.NAME in job)
    ads = {JOB_AD_FILE: note.job, MACHINE_AD_FILE: slot.attributes()}
    return Launch(
        key=scratch,
        argv=argv,
        env=env,
        cwd=layout.folder,
        stdin=layout.stdin,
        stdout=layout.stdout,
        stderr=layout.stderr,
        append=has_run and checkpoints.continues_output(job),
        core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
        stack_bytes=stack_bytes(job),
        folders=[scratch],
        files=[(f"{scratch}/{name}", ad_file(ad)) for name, ad in ads.items()],
    )
