"""What the agent is asked to start."""

from ...shared.agent.launching import ad_file
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.job.arguments import QuotingError
from ...shared.job.hold_codes import HoldCode
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE, command_line, launch_environment
from ...shared.job.output_names import earlier_copies
from ...shared.job.temporary import temporary_folder
from ...shared.job.terms import CannotStartError
from ...shared.matching.devices import assignment_macro
from ..staging import Layout
from .assignment import Note
from .terms import Terms


def make_launch(
    note: Note, job: ClassAd, slot: ClassAd, terms: Terms, layout: Layout, user: str
) -> Launch:
    scratch, claim = note.assignment.scratch, note.assignment.claim
    cpus = claim.resources["Cpus"]
    try:
        argv = command_line(job, layout.executable)
        env = launch_environment(
            job, user=user, scratch=scratch, cwd=layout.folder, cpus=cpus, slot=claim.name
        )
    except QuotingError as error:
        raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, str(error)) from None
    for resource, ids in claim.devices.items():
        macro, listed = assignment_macro(resource), ",".join(ids)
        argv = [word.replace(macro, listed) for word in argv]
        env = {name: value.replace(macro, listed) for name, value in env.items()}
    return Launch(
        key=scratch,
        argv=argv,
        env=env,
        cwd=layout.folder,
        stdin=layout.stdin,
        stdout=layout.stdout,
        stderr=layout.stderr,
        append=terms.continues_output and (terms.has_run or note.earlier is not None),
        core_bytes=terms.core_bytes,
        note=note.to_bytes(),
        stack_bytes=terms.stack_bytes,
        umask=terms.umask,
        earlier_copies=earlier_copies(layout.streams_in_place, job),
        folders=[scratch, temporary_folder(scratch)],
        files=[
            (f"{scratch}/{JOB_AD_FILE}", ad_file(job)),
            (f"{scratch}/{MACHINE_AD_FILE}", ad_file(slot)),
        ],
    )
