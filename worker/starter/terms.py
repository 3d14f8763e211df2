"""What a starter needs to know of a job, and is the same for most jobs of a cluster."""

from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.classad.memo import Memo
from ...shared.job import checkpoints, machine_attrs
from ...shared.job.gangs import is_parallel
from ...shared.job.output_names import umask_of
from ...shared.job.terms import stack_bytes


class Terms(NamedTuple):
    is_parallel: bool
    is_deferred: bool
    saves_checkpoints: bool
    continues_output: bool
    has_run: bool
    core_bytes: int | None
    stack_bytes: int
    umask: int
    recorded: machine_attrs.Recorded


@Memo
def terms_of(job: ClassAd, slot: ClassAd) -> Terms:
    return Terms(
        is_parallel=is_parallel(job),
        is_deferred="DeferralTime" in job,
        saves_checkpoints=checkpoints.saves_checkpoints(job),
        continues_output=checkpoints.continues_output(job),
        has_run=bool(job.integer("NumJobStarts")) or checkpoints.NAME in job,
        core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
        stack_bytes=stack_bytes(job),
        umask=umask_of(job),
        recorded=machine_attrs.record(job, slot),
    )
