"""Bringing in what a job transfers, by the rules and with the programs that a machine uses."""

import os
import shutil
import time
from collections.abc import Iterable

from ...shared.agent.client import Agent
from ...shared.classad import ClassAd
from ...shared.job.environment import job_environment
from ...shared.transfer import job_files
from ...shared.transfer.access import files_of
from ...shared.transfer.errors import TransferError
from ...shared.transfer.job_files import Entry
from ...shared.transfer.tree import Found, expand
from ...worker.staging.helpers import Helper
from ...worker.staging.layout import STREAMED_STDIN
from ...worker.staging.urls import fetch_urls
from ..why.words import some
from .original import Original, Warn


def input_entries(job: ClassAd) -> list[Entry]:
    """A stream comes as a whole file."""
    streamed = job_files.stdin(job) if job_files.streams_stdin(job) else None
    return [*job_files.inputs(job), *([Entry(streamed.source, STREAMED_STDIN)] if streamed else [])]


async def list_inputs(agent: Agent, original: Original, warn: Warn) -> list[Found]:
    job = original.job
    entries = [entry for entry in input_entries(job) if not job_files.is_url(entry.source)]
    found, failures = await expand(files_of(agent), job_files.in_iwd(job, ""), entries, {})
    for failure in failures:
        warn(f"An input is gone or unreadable, and is left out: {failure}")
    # A folder's own time tells of what has been taken out of it.
    folders = [job_files.in_iwd(job, entry.source) for entry in entries if not entry.name]
    warn_of_changes([*(item.path for item in found), *folders], original, warn)
    return found


def copy_inputs(found: Iterable[Found], job: ClassAd, folder: str, warn: Warn) -> None:
    executable = job_files.executable(job)
    for item in found:
        target = os.path.join(folder, item.name)
        try:
            if item.link:
                os.symlink(item.link, target)
            elif item.folder:
                os.makedirs(target, item.mode | 0o700, exist_ok=True)
            else:
                shutil.copyfile(item.path, target)
                os.chmod(
                    target, 0o755 if executable and item.name == executable.name else item.mode
                )
        except (FileNotFoundError, PermissionError) as error:
            warn(f"An input is gone or unreadable, and is left out: {error}")


async def fetch_inputs(agent: Agent, job: ClassAd, folder: str, warn: Warn) -> None:
    for entry in (each for each in input_entries(job) if job_files.is_url(each.source)):
        try:
            await fetch_urls(
                files_of(agent),
                Helper(agent, "fetch", "replay", 0, folder),
                folder,
                [entry],
                executable=job_files.executable(job),
                mtime=int(time.time()),
                environment=job_environment(job),
            )
            warn(f"{entry.name} was fetched afresh, and may have changed since the job ran.")
        except TransferError as error:
            warn(f"An input is gone or unreadable, and is left out: {error}")


def warn_of_changes(paths: Iterable[str], original: Original, warn: Warn) -> None:
    started = original.started
    if started and (changed := [path for path in paths if changed_at(path) > started]):
        warn(f"Changed since the job ran, and used as it is now: {some(changed)}")


def changed_at(path: str) -> float:
    """Moving an older file into its place counts. 0 if there is none."""
    try:
        return os.stat(path).st_ctime
    except (OSError, ValueError):
        return 0
