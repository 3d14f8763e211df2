"""Saves and restores a job's checkpoint, a tar file of its state. `Restarts` decides when."""

import errno
import os
import posixpath
import signal
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import psutil

from ...shared.agent.types import FileInfo, JobExit
from ...shared.classad import ClassAd
from ...shared.job import checkpoints
from ...shared.job.checkpoints import is_standard, restart_code, saves_on_eviction
from ...shared.job.job_files import is_own, parents
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE
from ...shared.job.status import HoldCode
from ...shared.job.tmpdir import TEMPORARY_FOLDER
from ...shared.job.urls import CHECKPOINT_DESTINATION
from ...shared.transfer.errors import TransferError
from ...shared.transfer.user_files import with_retries
from ..staging.layout import STREAM_FILES, STREAMED_STDIN
from ..staging.outputs import fingerprint
from ..staging.shadow_link import StagingError, hold_on_error
from ..staging.staging import Staging
from . import criu
from .checkpoint_folder import CheckpointFolder
from .transfer import CheckpointLostError, CheckpointTransfer

_ARCHIVE = "checkpoint.tar"
_MEMBERS = "members"
# After so many failed starts, the checkpoint is blamed rather than the machines.
_MAX_START_FAILURES = 2
_PER_RUN_FILES = (JOB_AD_FILE, MACHINE_AD_FILE, STREAMED_STDIN)


class JobCheckpoints:
    """Saves and restores one attempt's checkpoints.

    Every method may be cancelled, and waits out outages of any length.
    """

    def __init__(self, staging: Staging, job: ClassAd) -> None:
        scratch = staging.layout.folder
        self.folder = CheckpointFolder(staging.files, staging.helper("checkpoint"), scratch)
        self.received_bytes = self.sent_bytes = 0
        self._is_packed = False  # whether an archive waits to be sent
        self._failure: str | None = None  # not yet written to the job's log
        self._has_checkpoint = checkpoints.NAME in job
        self._staging = staging
        self._job = job
        self._scratch = scratch
        self._agent = staging.files.agent
        self._transfer = CheckpointTransfer(staging.shadow, staging.files)
        if job.string(CHECKPOINT_DESTINATION):
            from .url_transfer import UrlCheckpointTransfer  # few jobs need it

            self._transfer = UrlCheckpointTransfer(staging, job)
        self._archive = self.folder.path(_ARCHIVE)

    async def restore(self) -> bool:
        """Lay the job's checkpoint over its inputs. False if it has none that can be used."""
        if checkpoints.NAME not in self._job:
            return False
        size = self._job.integer(checkpoints.BYTES)
        with hold_on_error(None):
            try:
                await self.folder.open()
                expected = self._job.integer(checkpoints.CHECKSUM)
                await self._transfer.fetch(self._archive, size, expected)
                await self._tar("--extract", "--no-same-owner", "--same-permissions")
            except TransferError as error:
                is_lost = isinstance(error, CheckpointLostError)
                if not is_lost and self._job.integer("NumStartFailures") < _MAX_START_FAILURES:
                    reason = f"the job's checkpoint could not be put in place: {error}"
                    raise StagingError(reason, None) from error
                await self.start_over(str(error))
            else:
                self.received_bytes = size
            await self._agent.unlink(self._archive)
        return bool(self.received_bytes)

    async def start_over(self, why: str) -> None:
        """Warn the user, and remove all of the checkpoint from the scratch folder."""
        await self._warn(f"The checkpoint could not be restored, so the job starts afresh: {why}")
        self._has_checkpoint = False
        await self._staging.stage_in_again()

    async def save_or_hold(self) -> None:
        """Save for a job that asked. A failure holds it, or it would believe that it is safe."""
        with hold_on_error(HoldCode.FAILED_TO_CHECKPOINT):
            await self.pack()
            await self._send()

    async def save_on_eviction(self) -> bool:
        """Save, and say whether that worked. A standard job's archive is packed before it ends."""
        if not checkpoints.is_standard(self._job):
            with self.recording_failure():
                await self.pack()
        return await self.deliver()

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Catch a failure to make an optional checkpoint. `deliver` reports it."""
        self._failure = None
        try:
            yield
        except (TransferError, OSError) as error:
            self._failure = str(error)

    async def deliver(self) -> bool:
        """Send what is packed, or tell the job's log why nothing is. True if it was sent."""
        if self._is_packed:
            with hold_on_error(None), self.recording_failure():
                await self._send()
                return True
        if self._failure:
            fallback = "keeps its previous one" if self._has_checkpoint else "would start afresh"
            why, self._failure = self._failure, None
            await self._warn(f"A checkpoint could not be saved, so the job {fallback}: {why}")
        return False

    async def pack(self, extra: Sequence[str] = ()) -> None:
        """Make the archive, with `extra` from the checkpoint folder, while the job is still."""
        self._is_packed = False
        await self.folder.open()
        tree = await with_retries(lambda: self._agent.list_tree(self._scratch))
        names = checkpoint_members(self._job, self._scratch, tree, set(self._staging.state.inputs))
        listing = self.folder.path(_MEMBERS)
        await self._agent.write_file(listing, b"".join(os.fsencode(n) + b"\0" for n in names))
        await self._tar(
            *("--create", "--format=posix", "--sparse"),
            *("--no-recursion", "--null", f"--files-from={listing}"),
            *(["--recursion", f"--directory={self.folder.root}", *extra] if extra else []),
        )
        self._is_packed = True

    async def _send(self) -> None:
        try:
            self.sent_bytes += await self._transfer.send(self._archive)
            self._has_checkpoint = True
        finally:
            self._is_packed = False
        await self._agent.unlink(self._archive)

    async def _tar(self, *arguments: str) -> None:
        places = [f"--file={self._archive}", f"--directory={self._scratch}"]
        await self.folder.run("tar", [*places, *arguments])

    async def _warn(self, text: str) -> None:
        with hold_on_error(None):
            await self._transfer.report_failure(text)


def checkpoint_members(
    job: ClassAd, scratch: str, tree: Sequence[FileInfo], inputs: Collection[int]
) -> list[str]:
    """The files of the scratch folder, listed in `tree`, to save. Unchanged inputs are left out."""
    listed = _listed(job, scratch)
    if missing := sorted((listed or set()) - {".", *(info.name for info in tree)}):
        reason = f"transfer_checkpoint_files names {missing[0]}, which is not in the scratch folder"
        raise TransferError(errno.ENOENT, reason)
    above_listed = {above for name in listed or () for above in parents(name)}

    def belongs(info: FileInfo) -> bool:
        name = info.name
        if name in STREAM_FILES.values():
            return checkpoints.continues_output(job)
        if listed is None and name.startswith(f"{TEMPORARY_FOLDER}/"):
            return True  # a restored job may have them open
        if name in _PER_RUN_FILES or is_own(name):
            return False
        if info.kind == "file" and fingerprint(name, info.size, info.mtime_ns) in inputs:
            return False
        if listed is None or name in above_listed:
            return True
        return not listed.isdisjoint([".", name, *parents(name)])

    return [info.name for info in tree if belongs(info)]


def _listed(job: ClassAd, scratch: str) -> set[str] | None:
    names = job.evaluate("TransferCheckpoint")
    if not isinstance(names, str) or checkpoints.is_standard(job):
        return None
    paths = (posixpath.join(scratch, name) for item in names.split(",") if (name := item.strip()))
    return {posixpath.relpath(path, scratch) for path in paths}


def interval_seconds(job: ClassAd, slot: ClassAd) -> int | None:
    """The time between a standard job's checkpoints. None if it is saved only when evicted."""
    usual = slot.integer("PeriodicCheckpointInterval")
    seconds = job.integer("CheckpointInterval", usual, target=slot)
    return seconds if seconds > 0 else None


def _has_orphans(first_process: int) -> bool:
    try:
        return len(psutil.Process(first_process).children()) > 1
    except psutil.Error:  # the job has been killed
        return True


class ProcessImages:
    """Saves a standard universe job's processes with CRIU, as part of its checkpoints."""

    def __init__(self, checkpoints: JobCheckpoints, scratch: str) -> None:
        self._checkpoints = checkpoints
        self._folder = checkpoints.folder
        self._agent = checkpoints.folder.files.agent
        self._scratch = scratch

    async def move_aside(self) -> bool:
        """Move the image of a restored checkpoint out of the job's sight, if there is one."""
        unpacked = f"{self._scratch}/{criu.IMAGE}"
        if not await self._folder.files.find(unpacked):
            return False
        await self._agent.rename_all([(unpacked, self._folder.path(criu.IMAGE))])
        return True

    async def take(self) -> bool:
        """Pack the job's processes and files, and leave it stopped. False if it has not begun."""
        first_process = await self._folder.read(criu.RUNNING)
        if not first_process or not first_process.isdecimal():
            return False
        folder = self._folder
        program = await folder.read(criu.PROGRAM) or ""
        await folder.discard(criu.IMAGE)
        await self._agent.make_folders(folder.path(criu.IMAGE), 0o700)
        try:
            arguments = criu.dump_arguments(program, int(first_process), folder.root)
            await folder.run("nsenter", arguments, criu.error_summary)
            if _has_orphans(int(first_process)):
                reason = "one of its processes has outlived its parent, and would be left behind"
                raise TransferError(errno.ECHILD, reason)
            await self._checkpoints.pack(extra=[criu.IMAGE])
        finally:
            await folder.discard(criu.IMAGE)
        return True

    async def restore_failure(self) -> str | None:
        """Why the wrapper that has just ended could not restore the job, if that is so."""
        output = await self._folder.read(criu.UNRESTORED)
        return None if output is None else criu.error_summary(output)


class Restarts:
    """The checkpointing of one attempt, whether the job saves itself or CRIU saves it."""

    def __init__(self, staging: Staging, job: ClassAd, scratch: str) -> None:
        # On a shared file system, the job's files are safe where they are.
        self.checkpoints = JobCheckpoints(staging, job) if staging.layout.transfers else None
        self.has_image = False  # whether its processes are to be restored, not started
        self.is_saved = False  # whether the job's checkpoint is as new as its last process
        self._job = job
        self.images = (
            ProcessImages(self.checkpoints, scratch)
            if self.checkpoints and is_standard(job)
            else None
        )

    def is_requested_by(self, ended: JobExit) -> bool:
        """Whether the job exited with its checkpoint_exit_code."""
        return ended.code is not None and ended.code == restart_code(self._job)

    async def restore(self) -> None:
        if self.checkpoints and await self.checkpoints.restore() and self.images:
            self.has_image = await self.images.move_aside()

    async def start_over(self, why: str) -> None:
        self.has_image = False
        if self.checkpoints:
            await self.checkpoints.start_over(why)

    async def save_for_restart(self) -> None:
        if self.checkpoints:
            await self.checkpoints.save_or_hold()
            self.is_saved = True

    async def save_on_eviction(self, ended: JobExit) -> None:
        # What a job leaves when it is killed may be half written.
        is_intact = saves_on_eviction(self._job) and ended.signal != signal.SIGKILL
        should_save = is_intact or is_standard(self._job) or self.is_requested_by(ended)
        if self.checkpoints and should_save and not self.is_saved:
            self.is_saved = await self.checkpoints.save_on_eviction()
