"""Starting a job through an agent, and turning a failure to start into a hold reason."""

import asyncio
import errno
import os
import time
from functools import lru_cache
from itertools import compress

from ..agent.client import Agent, StartedJob
from ..agent.types import Launch, SpawnError
from ..classad import ClassAd
from ..classad.formats import old_line
from ..errors import SPAWN_SHORTAGES
from ..job.execution import CannotStartError
from ..job.status import HoldCode
from ..job.urls import SECRETS
from ..transfer.user_files import FileOperation, files_of
from .job_wrapper import is_wrapped

# A deferral time is by the wall clock, which may be set while the job waits.
_CLOCK_POLL_SECONDS = 10
_HOLDS = {
    "cwd": (HoldCode.IWD_ERROR, "Cannot access initial working directory {}"),
    "stdin": (HoldCode.UNABLE_TO_OPEN_INPUT, "Failed to open '{}' as standard input"),
    "stdout": (HoldCode.UNABLE_TO_OPEN_OUTPUT, "Failed to open '{}' as standard output"),
    "stderr": (HoldCode.UNABLE_TO_OPEN_OUTPUT, "Failed to open '{}' as standard error"),
    "exec": (HoldCode.FAILED_TO_CREATE_PROCESS, "Failed to execute '{}'"),
}
_SHORT_CHARACTERS = 2**13
_short_line = lru_cache(maxsize=1024)(old_line)  # most are the same for one job as for the last


async def start_job(agent: Agent, launch: Launch, job: ClassAd) -> StartedJob:
    """Call `Agent.run`. Raises CannotStartError for the job's fault, OSError for the host's."""
    try:
        return await agent.run(launch)
    except SpawnError as error:
        if error.step == "exec" and error.errno != errno.E2BIG and is_wrapped(launch):
            cause = await _shebang_problem(agent, launch.argv[0]) or error.strerror
            problem = f"USER_JOB_WRAPPER cannot be run: {cause}"
            raise OSError(error.errno, problem, launch.argv[0]) from None
        raise await _hold_error(agent, error, job, launch.argv[0]) from None


async def wait_until(due: int) -> None:
    while (left := due - time.time()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(min(left, _CLOCK_POLL_SECONDS))


def ad_file(ad: ClassAd) -> bytes:
    """The content of .job.ad or .machine.ad: the ad's attributes, with those that it inherits."""
    names = ad.own_names()
    return _inherited(ad.parent, names) + _lines(names, ad.own_texts())


def _inherited(ad: ClassAd | None, hidden: tuple[str, ...]) -> bytes:
    if ad is None:
        return b""
    names = ad.own_names()
    earlier = _inherited(ad.parent, hidden + names) if ad.parent else b""
    return earlier + _shared_lines(names, ad.own_texts(), hidden)


@lru_cache(maxsize=16)  # a cluster's, or the machine's
def _shared_lines(names: tuple[str, ...], texts: tuple[str, ...], hidden: tuple[str, ...]) -> bytes:
    return _lines(names, texts, hidden)


def _lines(names: tuple[str, ...], texts: tuple[str, ...], hidden: tuple[str, ...] = ()) -> bytes:
    line = _short_line if max(map(len, texts), default=0) < _SHORT_CHARACTERS else _any_line
    return os.fsencode("".join(compress(map(line, names, texts), _are_shown(names, hidden))))


def _any_line(name: str, text: str) -> str:
    return _short_line(name, text) if len(text) < _SHORT_CHARACTERS else old_line(name, text)


@lru_cache(maxsize=16)  # like clusters have the same names
def _are_shown(names: tuple[str, ...], hidden: tuple[str, ...]) -> list[bool]:
    # Jobs print these files, and their outputs get published.
    keys = {name.lower() for name in (*hidden, SECRETS)}
    return [name.lower() not in keys for name in names]


async def _hold_error(agent: Agent, error: SpawnError, job: ClassAd, executable: str) -> Exception:
    """A CannotStartError if the job is at fault; otherwise the error itself."""
    if error.step == "prepare" or error.errno in SPAWN_SHORTAGES:
        return error
    code, what = _HOLDS[error.step]
    name = job.string("Cmd") if error.step == "exec" else error.filename
    cause = error.strerror
    if error.step == "exec" and error.errno in (errno.ENOENT, errno.ENOEXEC):
        cause = await _shebang_problem(agent, executable) or cause
    return CannotStartError(code, error.errno or 0, f"{what.format(name)}: {cause}")


async def _shebang_problem(agent: Agent, path: str) -> str:
    try:
        start = await files_of(agent).use(
            FileOperation(path, lambda opened: os.pread(opened, 256, 0))
        )
    except OSError:
        return ""
    line = b"".join(start.partition(b"\n")[:2])
    if not line.startswith(b"#!"):
        return ""
    if line.endswith(b"\r\n"):
        return "its #! line ends in CRLF (Windows line ends); convert the file with dos2unix"
    return f"the interpreter in its line `{os.fsdecode(line.strip())}` is missing"
