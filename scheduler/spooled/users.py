"""Each user's folder in SPOOL/spooled, and the quota on all that is in it.

USER/content, USER/holders            their `ContentStore`
USER/outputs/CLUSTER/log-HASH         an event log of a cluster from another computer
USER/outputs/CLUSTER/PROC/files/      what one of its jobs has returned
USER/outputs/CLUSTER/PROC/stdout.0    and its streams, with the number of their node
"""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.config.settings import transfer as settings
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.system.accounts import own_account
from .content import ContentStore, names_in

_BLOCK_BYTES = 4096
# A measurement is trusted for so long, or for so many times as long as it took.
_FRESH_SECONDS = 1.0
_FRESH_FACTOR = 20


class NoRoomError(KunturError):
    """More bytes would pass the user's quota, or take the room that the queue needs."""


def size_on_disk(size: int) -> int:
    """Whole blocks, and at least one, so that the quota also bounds the number of files."""
    return max(1, -(-size // _BLOCK_BYTES)) * _BLOCK_BYTES


def outputs_folder(user: str) -> Path:
    """Where a user's outputs and logs wait, beneath SPOOL/spooled."""
    return Path(folder_name(user), "outputs")


class SpoolArea:
    """The folder SPOOL/spooled, and its limits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.account = own_account()  # whose agent opens the files
        self.quota_bytes = self.reserved_bytes = 0
        self._users: dict[str, UserSpool] = {}

    @classmethod
    def configured(cls, config: Config) -> "SpoolArea":
        area = cls(config[pool.SPOOL] / "spooled")
        area.configure(config)
        return area

    def configure(self, config: Config) -> None:
        self.quota_bytes = config[settings.MAX_SPOOL_MB_PER_USER] * 2**20
        self.reserved_bytes = config[settings.CHECKPOINT_RESERVED_DISK_MB] * 2**20

    def of(self, user: str) -> "UserSpool":
        if user not in self._users:
            self._users[user] = UserSpool(self, user)
        return self._users[user]

    def users(self) -> list[str]:
        return [unquote(name, errors="surrogateescape") for name in names_in(self.folder)]


class UserSpool:
    """One user's spooled files.

    The schedd and the shadow both add to them. So each measures the folder now and then, and in
    between counts what it has added itself.
    """

    def __init__(self, area: SpoolArea, user: str) -> None:
        self._area = area
        self._user = user
        self._folder = area.folder / folder_name(user)
        self.store = ContentStore(self._folder)
        self.outputs = area.folder / outputs_folder(user)
        self._counting = threading.RLock()
        self._used = self._claimed = 0
        self._fresh_until = 0.0

    def job_folder(self, job: JobId) -> Path:
        return self.outputs / str(job.cluster) / str(job.proc)

    def files_folder(self, job: JobId) -> Path:
        return self.job_folder(job) / "files"

    def stream_file(self, job: JobId, stream: str, node: int) -> Path:
        return self.job_folder(job) / f"{stream}.{node}"

    def check_room(self, size: int) -> None:
        """Raise NoRoomError unless so many more bytes fit."""
        quota = self._area.quota_bytes
        with self._counting:
            began = time.monotonic()
            if began > self._fresh_until or self._used + self._claimed + size > quota:
                self._used = sum(size_on_disk(status.st_size) for _, status in walk(self._folder))
                took = time.monotonic() - began
                self._fresh_until = began + max(_FRESH_SECONDS, _FRESH_FACTOR * took)
            if (used := self._used + self._claimed) + size > quota:
                raise NoRoomError(
                    f"{self._user} has {used // 2**20} MiB in SPOOL, so {_mebibytes(size)} more "
                    f"would pass MAX_SPOOL_MB_PER_USER ({quota // 2**20}). condor_transfer_data "
                    "and condor_rm make room"
                )
        if shutil.disk_usage(self._area.folder.parent).free - size < self._area.reserved_bytes:
            raise NoRoomError(f"The disk of SPOOL has no room for {_mebibytes(size)} more")

    def claim_room(self, size: int) -> None:
        """Like `check_room`, for bytes that are about to be written. Call `settle` afterwards."""
        with self._counting:
            self.check_room(size)
            self._claimed += size

    def settle(self, size: int) -> None:
        """Note that claimed bytes are where the next measurement will find them."""
        with self._counting:
            self._claimed -= size
            self._used += size


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """All that is beneath a folder, by relative name, folders first. It may change meanwhile."""
    unvisited = [""]
    while unvisited:
        prefix = unvisited.pop()
        with suppress(FileNotFoundError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        unvisited.append(f"{prefix}{entry.name}/")


def folder_name(user: str) -> str:
    return quote(user, safe="", errors="surrogateescape").replace(".", "%2E")


def _mebibytes(size: int) -> str:
    return f"{-(-size // 2**20)} MiB"
