"""A starter's assignment, and the launch made from it: a command, an environment and files."""

from typing import NamedTuple

import msgspec

from ...shared.agent.types import JobUsage, Launch
from ...shared.attempt.launching import ad_file
from ...shared.attempt.records import Stored
from ...shared.classad import Attributes, ClassAd
from ...shared.classad.memo import Memo
from ...shared.job import changed_inputs, checkpoints, chirp, execution
from ...shared.job.credentials import CredentialPaths, sources
from ...shared.job.execution import CannotStartError, stack_bytes
from ...shared.job.gangs import is_parallel
from ...shared.job.launch import (
    JOB_AD_FILE,
    MACHINE_AD_FILE,
    command_line,
    launch_environment,
    starting_folder,
)
from ...shared.job.output_names import earlier_copies, umask_of
from ...shared.job.python_environment import ARCHIVE
from ...shared.job.status import HoldCode
from ...shared.job.tmpdir import temporary_folder
from ...shared.matching.fit import Devices, Resources, assignment_macro
from ...shared.protocol.codec import WireRecord
from ...shared.protocol.reports import Start
from ...shared.quoting import QuotingError
from ...shared.system.file_changes import Baseline
from ..staging.layout import FileLayout
from ..staging.staging import StagingState


class Claim(WireRecord):
    """The part of a slot that one attempt holds. It outlives a change of the slots' layout."""

    name: str
    slot: int
    type: int
    part: int  # the number of a dynamic slot; 0 for a static one
    resources: Resources
    since: int
    devices: Devices = msgspec.field(default_factory=dict)


class Assignment(WireRecord):
    """Which attempt a starter runs, and where."""

    schedd: str
    attempt: int
    claim: Claim
    scratch: str  # no other attempt ever has it, so it also names the job to the agent


class AdoptionRecord(Stored):
    """What a restarted startd needs to adopt a job. The job's agent keeps it."""

    assignment: Assignment
    job: Attributes
    start: Start
    staging: StagingState
    cgroup: str = ""
    earlier: JobUsage | None = None  # of the attempt's processes before these
    chirp: tuple[int, str] | None = None  # the port and the cookie that the job was given
    environment: str = ""  # the path of its Python environment


class JobTraits(NamedTuple):
    """What a starter reads from a job's ad. It is the same for most jobs of a cluster."""

    is_parallel: bool
    is_interactive: bool
    is_deferred: bool
    saves_checkpoints: bool
    continues_output: bool
    has_run: bool
    wants_chirp: bool
    credentials: CredentialPaths  # on the submit host
    has_environment: bool
    core_bytes: int | None
    stack_bytes: int
    umask: int
    recorded: execution.MachineAttrs


@Memo
def job_traits(job: ClassAd, slot: ClassAd) -> JobTraits:
    return JobTraits(
        is_parallel=is_parallel(job),
        is_interactive=job.boolean("InteractiveJob"),
        is_deferred="DeferralTime" in job,
        saves_checkpoints=checkpoints.saves_checkpoints(job),
        continues_output=checkpoints.continues_output(job),
        has_run=bool(job.integer("NumJobStarts")) or checkpoints.NAME in job,
        wants_chirp=chirp.wants_proxy(job),
        credentials=sources(job),
        has_environment=bool(job.string(ARCHIVE)),
        core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
        stack_bytes=stack_bytes(job),
        umask=umask_of(job),
        recorded=execution.record_machine_attrs(job, slot),
    )


@Memo
def _inputs_in_place(job: ClassAd, _slot: ClassAd) -> list[str]:
    return changed_inputs.files_in_place(job)


@Memo
def _at_submit(job: ClassAd, _slot: ClassAd) -> Baseline:
    return changed_inputs.at_submit(job)


def make_launch(
    record: AdoptionRecord,
    job: ClassAd,
    slot: ClassAd,
    traits: JobTraits,
    layout: FileLayout,
    user: str,
) -> Launch:
    scratch, claim = record.assignment.scratch, record.assignment.claim
    cpus, cwd = claim.resources["Cpus"], starting_folder(job, layout.folder)
    try:
        argv = command_line(job, layout.executable)
        env = launch_environment(
            job, user=user, scratch=scratch, cwd=cwd, cpus=cpus, slot=claim.name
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
        cwd=cwd,
        stdin=layout.stdin,
        stdout=layout.stdout,
        stderr=layout.stderr,
        append=traits.continues_output and (traits.has_run or record.earlier is not None),
        core_bytes=traits.core_bytes,
        note=record.to_bytes(),
        stack_bytes=traits.stack_bytes,
        umask=traits.umask,
        earlier_copies=earlier_copies(layout.streams_in_place, job),
        folders=[scratch, temporary_folder(scratch)],
        files=[
            (f"{scratch}/{JOB_AD_FILE}", ad_file(job)),
            (f"{scratch}/{MACHINE_AD_FILE}", ad_file(slot)),
        ],
        inputs=[] if layout.transfers else _inputs_in_place(job, slot),
        inputs_since=Baseline() if layout.transfers else _at_submit(job, slot),
    )
