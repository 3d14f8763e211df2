"""Jobs' scratch folders. Each machine has a folder of them, since several may share EXECUTE."""

import math
import os
import secrets
from itertools import count
from pathlib import Path
from zlib import crc32

import structlog

from ...shared.agent.client import Agent
from ...shared.agent.identity import give_folder, take_folder
from ...shared.directory import fetch_account, own_account
from ...shared.errors import KunturError
from ...shared.transfer.access import patiently

_LONGEST_FOLDER_NAME = 13
_PREFIX = "dir_"
_VERDICT_SUFFIX = ".verdict"
_CHECKPOINT_SUFFIX = ".checkpoint"

log = structlog.get_logger()


def folder_name(machine: str) -> str:
    """Short, as jobs make sockets beneath TMPDIR, and a socket's path has at most 107 bytes."""
    if len(machine) <= _LONGEST_FOLDER_NAME:
        return machine
    return f"{machine.partition('.')[0][:8]}-{crc32(machine.encode()) % 2**16:04x}"


class Sandboxes:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)  # other users pass through it, whatever the umask
        except OSError as error:
            raise KunturError(f"cannot make {folder} in EXECUTE: {error.strerror}") from None
        self.folder = folder.resolve()
        self.cache_folder = self.folder / "input-cache"
        self._stem = f"{self.folder}/{_PREFIX}{secrets.token_hex(4)}_"
        self._numbers = count(1)

    def new(self) -> str:
        """A path that no job has had. The job's agent makes the folder."""
        return f"{self._stem}{next(self._numbers)}"

    def strays(self, in_use: set[str]) -> list[str]:
        found = map(str, self.folder.glob(f"{_PREFIX}*"))
        return [path for path in found if os.path.splitext(path)[0] not in in_use]


def provide(agent: Agent, scratch: str) -> None:
    """Another user's agent cannot make the folder, as the one above it is the startd's."""
    if agent.user != own_account():
        give_folder(scratch, agent.user)


async def owner_of(path: str) -> str:
    try:
        account = await fetch_account(os.lstat(path).st_uid)
    except OSError:
        account = None
    return account.pw_name if account else own_account()


def verdict_file(scratch: str) -> Path:
    """Beside the scratch folder, where the job has no business."""
    return Path(scratch + _VERDICT_SUFFIX)


def checkpoint_folder(scratch: str) -> str:
    return scratch + _CHECKPOINT_SUFFIX


async def disk_used_kib(agent: Agent, scratch: str) -> int:
    try:
        return math.ceil(await agent.disk_used(scratch) / 1024)
    except OSError:
        return 0


async def remove(agent: Agent, path: str) -> None:
    try:
        is_file = path.endswith(_VERDICT_SUFFIX)
        await patiently(lambda: agent.unlink(path) if is_file else take_folder(agent, path))
    except OSError as error:  # the next startd sweeps it
        log.warning("sandbox_not_removed", path=path, error=str(error))
