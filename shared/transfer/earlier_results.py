"""What becomes of the files that were at a job's `output` and `error` before its run."""

import asyncio
import contextlib
import posixpath
from collections.abc import Collection

from ..agent.client import Agent
from ..classad import ClassAd
from ..job.checkpoints import continues_output
from ..job.output_names import earlier_copy, is_success, stopped_copy
from ..job.status import HoldCode
from ..protocol.reports import Ended
from .user_files import with_retries

_AFTER_THE_END = (HoldCode.TRANSFER_OUTPUT_ERROR, HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED)
_RESTORING_SECONDS = 30  # a hung file server must not keep a stopped job from leaving


def has_succeeded(job: ClassAd, report: Ended) -> bool:
    return report.outcome == "exited" and bool(report.exit and is_success(job, report.exit.code))


def is_cut_short(report: Ended) -> bool:
    """Whether the program was stopped, or never began."""
    return report.outcome != "exited" and not (report.hold and report.hold.code in _AFTER_THE_END)


def keeps_earlier_output(job: ClassAd, report: Ended) -> bool:
    """Whether earlier files keep their names. Not if a later run may add to this one's text."""
    return is_cut_short(report) and (report.is_removed or not continues_output(job))


async def finish_streamed_outputs(
    agent: Agent, job: ClassAd, paths: Collection[str], report: Ended
) -> str:
    """Keep or restore earlier files after a run wrote `paths` in place. Returns a notice."""
    files = [(path, earlier_copy(path, job), stopped_copy(path, job)) for path in paths]
    if files and not is_cut_short(report):
        agent.release_outputs(files, has_succeeded=has_succeeded(job, report))
    elif files and keeps_earlier_output(job, report):
        with contextlib.suppress(OSError):  # the copies are still there
            async with asyncio.timeout(_RESTORING_SECONDS):
                moved = await with_retries(lambda: agent.restore_outputs(files))
            return stopped_notice(job, moved)
    return ""


def stopped_notice(job: ClassAd, paths: Collection[str]) -> str:
    told = [f"{path} is kept as {posixpath.basename(stopped_copy(path, job))}" for path in paths]
    opening = "A run was stopped, and left the earlier output as it was: its own"
    return f"{opening} {'; '.join(told)}" if told else ""
