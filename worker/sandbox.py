"""Sandboxes: jobs' scratch folders, and the files that the startd keeps beside them."""

import asyncio
import math
import os
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

import structlog

from ..shared.agent.client import Agent
from ..shared.agent.identity import make_user_folder, remove_user_folder
from ..shared.agent.types import boot_time
from ..shared.errors import KunturError
from ..shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE
from ..shared.system.accounts import fetch_account, own_account
from ..shared.transfer.user_files import with_retries

_LONGEST_FOLDER_NAME = 13
_PREFIX = "dir_"
_STOP_REASON_SUFFIX = ".verdict"
_CHECKPOINT_SUFFIX = ".checkpoint"
_KEEP_SECONDS = 0.25  # for which a spare sandbox waits for a job
# So many starts within that time make it likely that more will follow.
_BURST_JOBS, _BURST_SECONDS = 16, 1.0

log = structlog.get_logger()


def folder_name(machine: str) -> str:
    """Short, as jobs make sockets beneath TMPDIR, and a socket's path has at most 107 bytes."""
    if len(machine) <= _LONGEST_FOLDER_NAME:
        return machine
    return f"{machine.partition('.')[0][:8]}-{crc32(machine.encode()) % 2**16:04x}"


class SandboxFolder:
    """The folder of one machine's sandboxes. Several machines may share EXECUTE."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)  # other users pass through it, whatever the umask
        except OSError as error:
            raise KunturError(f"cannot make {folder} in EXECUTE: {error.strerror}") from None
        self.folder = folder.resolve()
        self.cache_folder = self.folder / "input-cache"
        self.environments_folder = self.folder / "environments"
        self._stem = f"{self.folder}/{_PREFIX}{secrets.token_hex(4)}_"
        self._numbers = count(1)

    def new_path(self) -> str:
        """A path that no job has had. The job's agent makes the folder."""
        return f"{self._stem}{next(self._numbers)}"

    def unused(self, in_use: set[str]) -> list[str]:
        found = map(str, self.folder.glob(f"{_PREFIX}*"))
        return [path for path in found if os.path.splitext(path)[0] not in in_use]


def provide(agent: Agent, scratch: str) -> None:
    """Make the folder for another user, whose agent cannot write to the one above it."""
    if agent.user != own_account():
        make_user_folder(scratch, agent.user)


async def owner_of(path: str) -> str:
    try:
        account = await fetch_account(os.lstat(path).st_uid)
    except OSError:
        account = None
    return account.pw_name if account else own_account()


def stop_reason_file(scratch: str) -> Path:
    """It lies beside the scratch folder, out of the job's reach."""
    return Path(scratch + _STOP_REASON_SUFFIX)


def checkpoint_folder(scratch: str) -> str:
    return scratch + _CHECKPOINT_SUFFIX


async def disk_used_kib(agent: Agent, scratch: str) -> int:
    try:
        return math.ceil(await agent.disk_used(scratch) / 1024)
    except OSError:
        return 0


async def remove(agent: Agent, path: str) -> None:
    try:
        is_file = path.endswith(_STOP_REASON_SUFFIX)
        await with_retries(
            lambda: agent.unlink(path) if is_file else remove_user_folder(agent, path)
        )
    except OSError as error:  # the next startd sweeps it
        log.warning("sandbox_not_removed", path=path, error=str(error))


class SpareSandboxes:
    """Passes a sandbox from one brief job to the next, under a new name.

    That costs a quarter of making and removing one. Only a folder with a few small files is passed
    on, and only within an account.
    """

    def __init__(self, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._spawn = spawn
        self._starts: deque[float] = deque(maxlen=_BURST_JOBS)
        self._kept: defaultdict[Agent, deque[tuple[str, float]]] = defaultdict(deque)
        self._is_expiring = False

    def provide(self, agent: Agent, scratch: str) -> None:
        """As the function `provide`, but the folder may be one that an earlier job has left."""
        self._starts.append(boot_time())
        if kept := self._kept.get(agent):
            spare, _ = kept.popleft()
            try:
                os.rename(spare, scratch)
            except OSError:
                self._spawn(remove(agent, spare))
            else:
                return
        provide(agent, scratch)

    async def take_back(self, agent: Agent, scratch: str, folders: Sequence[str] = ()) -> None:
        """As `remove`, for a folder from `provide`. `folders` are those of its `Launch`."""
        starts = self._starts
        is_burst = len(starts) == _BURST_JOBS and starts[0] > boot_time() - _BURST_SECONDS
        if not (is_burst and await _clear(agent, scratch, folders)):
            await remove(agent, scratch)
            return
        self._kept[agent].append((scratch, boot_time()))
        if not self._is_expiring:
            self._is_expiring = True
            self._spawn(self._expire())

    async def _expire(self) -> None:
        while any(self._kept.values()):
            await asyncio.sleep(_KEEP_SECONDS)
            stale = boot_time() - _KEEP_SECONDS
            for agent, kept in self._kept.items():
                while kept and kept[0][1] <= stale:
                    self._spawn(remove(agent, kept.popleft()[0]))
        self._is_expiring = False


async def _clear(agent: Agent, scratch: str, folders: Sequence[str]) -> bool:
    inside = [f"{os.path.basename(folder)}/" for folder in folders if folder != scratch]
    try:
        return await agent.clear_for_reuse(scratch, (JOB_AD_FILE, MACHINE_AD_FILE, *inside))
    except OSError:
        return False
