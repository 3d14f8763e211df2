"""A job's use of files through Chirp: as its owner, and only inside its Iwd.

A machine can neither make a link nor move one, so a path stays inside once it has been resolved.
"""

import errno
import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ....shared.agent.open_files import file_version, not_a_file, set_mode, write_all
from ....shared.chirp.wire import request_line
from ....shared.classad import ClassAd
from ....shared.errors import os_error
from ....shared.job import chirp, job_files
from ....shared.job.output_names import earlier_copy, umask_of
from ....shared.protocol.transfer import ChirpFile, ChirpReply
from ....shared.transfer.chunks import read_chunk, regular_file, write_at
from ....shared.transfer.limits import CHUNK_BYTES, MAX_FILES, MAX_NAME_BYTES
from ....shared.transfer.tree import too_many_files
from ....shared.transfer.user_files import FileOperation, UserFiles, with_retries
from ..outputs.commit import OutputNamer
from ..outputs.destinations import temporary_in
from ..outputs.journal import OutputJournal, OutputPaths

Result = TypeVar("Result")

# With any other, a job could take more of SPOOL than its owner's quota counts.
_IN_SPOOL = ("upload", "put", "chmod", "read", "stat", "lstat", "list", "long_list")


def inside(path: str, folder: str) -> str:
    """The absolute form of a path, which must lie in `folder` and lead through nothing hidden."""
    whole = job_files.beneath(folder, path)
    if (
        "\0" in path
        or not f"{whole}/".startswith(f"{folder.rstrip('/')}/")
        or "/../" in f"/{path}/"
    ):
        raise OSError(errno.EACCES, "A job reaches only the files inside its initialdir")
    # A job that was submitted from a home folder must not open .ssh to its machine.
    if "/." in whole[len(folder.rstrip("/")) :]:
        raise OSError(errno.EACCES, "A job reaches no file or folder whose name begins with a dot")
    return whole


class ChirpFiles:
    """Carries out one attempt's file requests. A failure is an OSError or a TransferError."""

    def __init__(
        self,
        job: ClassAd,
        files: UserFiles,
        journal: OutputJournal,
        namer: OutputNamer,
        *,
        in_spool: bool,
    ) -> None:
        """`in_spool`: the job is another computer's, and its Iwd is where its outputs wait."""
        self._in_spool = in_spool
        self._job = job
        self._files = files
        self._journal = journal
        self._namer = namer
        self._permitted = 0o777 & ~umask_of(job)
        self._max_bytes = job_files.byte_limit(job, "MaxTransferOutputMB")
        self._real_iwd = ""
        self._name_bytes = sum(map(len, journal.outputs))

    async def serve(self, request: ChirpFile) -> ChirpReply:
        if not chirp.may_use_files(self._job):
            raise OSError(errno.EACCES, "Files need want_io_proxy = true in the submit file")
        if self._in_spool and request.action not in _IN_SPOOL:
            raise OSError(errno.EACCES, "A job from another computer can only put whole files")
        follows = request.action not in ("lstat", "remove", "rename", "rmdir")
        wanted = await self._resolve(request.path, follows_link=follows)
        # The job still knows a file by the name that it asked for.
        path = put.final if (put := self._journal.outputs.get(wanted)) else wanted
        match request.action:
            case "read":
                return await self._use(path, partial(_read, request))
            case "stat" | "lstat":
                return await self._status(path)
            case "list" | "long_list":
                listing = partial(_list, is_long=request.action == "long_list")
                return ChirpReply(data=await self._use(path, listing, os.O_DIRECTORY))
            case "open":
                return await self._open(wanted, path, set(request.text), request.mode)
            case "upload":
                await self._upload(wanted, request.offset, request.data, request.size)
            case "put":
                await self._put(wanted, request.size, request.mode)
            case _:
                await self._refuse_event_log(path)
                await self._change(path, request)
        return ChirpReply()

    async def _change(self, path: str, request: ChirpFile) -> None:
        agent = self._files.agent
        if path == self._real_iwd:
            raise OSError(errno.EACCES, "A job cannot change its initialdir itself")
        match request.action:
            case "write" | "append":
                flags = os.O_WRONLY | (os.O_APPEND if request.action == "append" else 0)
                await self._use(path, partial(self._write, request), flags)
            case "remove":
                await self._files.stat(path, follow_links=False)
                await with_retries(partial(agent.unlink, path))
            case "rename":
                if (kind := (await self._files.stat(path, follow_links=False)).kind) != "file":
                    raise not_a_file(kind == "folder")
                new = await self._reserve(await self._resolve(request.text))
                await with_retries(partial(agent.rename_all, [(path, new.final)]))
            case "mkdir":
                if await self._files.find(path):
                    raise os_error(errno.EEXIST)
                await with_retries(
                    partial(agent.make_folders, path, request.mode & self._permitted)
                )
            case "rmdir":
                await with_retries(partial(agent.remove_folder, path))
            case "chmod":
                await self._use(path, lambda file: os.fchmod(file, request.mode & 0o777 | 0o400))
            case "utime":
                await self._use(path, lambda file: os.utime(file, (request.offset, request.size)))

    async def _resolve(self, given: str, *, follows_link: bool = True) -> str:
        iwd = job_files.in_iwd(self._job, "")
        self._real_iwd = self._real_iwd or await self._files.real_path(iwd)
        path = inside(given, iwd)
        folder, name = (path, "") if follows_link or path == iwd else posixpath.split(path)
        return inside(posixpath.join(await self._files.real_path(folder), name), self._real_iwd)

    async def _open(self, wanted: str, path: str, flags: set[str], mode: int) -> ChirpReply:
        if not flags <= set("rwatcx"):
            raise OSError(errno.EINVAL, "The mode is made of the letters rwatcx")
        if "w" not in flags:
            return await self._use(
                path, lambda file: ChirpReply(status=_numbers(regular_file(file)))
            )
        if "t" in flags and "x" not in flags:  # it replaces a file, just as a put does
            if "c" not in flags:
                await self._files.stat(path)
            await self._upload(wanted, 0, b"", 0)
            return await self._status(await self._put(wanted, 0, mode))
        await self._refuse_event_log(path)
        creating = os.O_CREAT | (os.O_EXCL if "x" in flags else 0) if "c" in flags else 0
        status = await self._use(path, regular_file, os.O_WRONLY | creating, mode & self._permitted)
        return ChirpReply(status=_numbers(status))

    async def _reserve(self, wanted: str) -> OutputPaths:
        """Choose the name for a file that is about to be replaced, and keep what is there now."""
        if paths := self._journal.outputs.get(wanted):
            return paths
        if len(self._journal.outputs) >= MAX_FILES or self._name_bytes > MAX_NAME_BYTES:
            raise too_many_files()
        agent, folder = self._files.agent, posixpath.dirname(wanted)
        await self._files.stat(f"{folder}/")
        if (present := await self._files.find(wanted)) and present.kind != "file":
            raise not_a_file(present.kind == "folder")
        final = await self._namer.name_to_put(wanted)
        if not await with_retries(partial(agent.may_replace, final)):
            raise os_error(errno.EACCES)
        await with_retries(
            partial(agent.back_up_outputs, [(final, earlier_copy(final, self._job))])
        )
        paths = OutputPaths(temporary_in(folder), final, wanted=wanted if final != wanted else "")
        self._journal.add({wanted: paths})
        self._name_bytes += len(wanted)
        return paths

    async def _upload(self, wanted: str, offset: int, data: bytes, size: int) -> None:
        """Write a piece. One without data begins the file, and says what its size will be."""
        self._check_size(max(size, offset + len(data)))
        temporary = (await self._reserve(wanted)).temporary
        flags = os.O_WRONLY | (0 if data else os.O_CREAT | os.O_TRUNC)

        def write(file: int) -> None:
            if offset > os.fstat(file).st_size:
                raise OSError(errno.EIO, "A part of the file has not arrived")
            write_at(file, offset, data)

        await self._use(temporary, write, flags, 0o600)

    async def _put(self, wanted: str, size: int, mode: int) -> str:
        def finish(file: int) -> None:
            if os.fstat(file).st_size != size:
                raise OSError(errno.EIO, "What arrived is not what was sent")
            set_mode(file, mode & self._permitted | 0o600)
            os.fsync(file)

        paths = await self._reserve(wanted)
        try:
            await self._use(paths.temporary, finish, os.O_WRONLY)
        except FileNotFoundError:  # an earlier shadow may have renamed it, and never answered
            if (await self._files.stat(paths.final)).size != size:
                raise
        await with_retries(partial(self._files.agent.rename_all, [paths[:2]]))
        return paths.final

    def _write(self, request: ChirpFile, file: int) -> None:
        end = regular_file(file).st_size
        if request.action == "append":
            self._check_size(end + len(request.data))
            write_all(file, request.data)
        else:
            self._check_size(request.offset + len(request.data))
            write_at(file, request.offset, request.data)
        os.fsync(file)

    def _check_size(self, size: int) -> None:
        if self._max_bytes is not None and size > self._max_bytes:
            raise OSError(errno.EFBIG, "The file would be larger than max_transfer_output_mb")

    async def _refuse_event_log(self, path: str) -> None:
        if await self._namer.event_logs_among([path]):
            raise OSError(errno.EACCES, "A job cannot change its event log, except with ulog")

    async def _status(self, path: str) -> ChirpReply:
        return ChirpReply(status=_numbers(await self._use(path, os.fstat, os.O_PATH)))

    async def _use(
        self, path: str, work: Callable[[int], Result], flags: int = os.O_RDONLY, mode: int = 0
    ) -> Result:
        name = posixpath.relpath(path, self._real_iwd)
        return await self._files.use(FileOperation(name, work, flags, mode, self._real_iwd))


def _read(request: ChirpFile, file: int) -> ChirpReply:
    status = regular_file(file)
    data = read_chunk(file, request.offset, min(request.size, CHUNK_BYTES)).data
    # Taken afterwards, so that a change during the read shows. The size is the one from before.
    return ChirpReply(text=file_version(os.fstat(file)), status=_numbers(status), data=data)


def _list(folder: int, *, is_long: bool) -> bytes:
    lines, size = [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or "\n" in entry.name:
                continue
            with suppress(FileNotFoundError):
                status = (
                    request_line(_numbers(entry.stat(follow_symlinks=False))) if is_long else b""
                )
                lines.append(os.fsencode(entry.name) + b"\n" + status)
                size += len(lines[-1])
            if size > CHUNK_BYTES:
                raise OSError(errno.E2BIG, "The folder has too many files to list")
    return b"".join(sorted(lines))


def _numbers(status: os.stat_result) -> tuple[int, ...]:
    return (
        *(status.st_dev, status.st_ino, status.st_mode, status.st_nlink),
        *(status.st_uid, status.st_gid, status.st_rdev),
        *(status.st_size, status.st_blksize, status.st_blocks),
        *map(int, (status.st_atime, status.st_mtime, status.st_ctime)),
    )
