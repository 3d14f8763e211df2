"""Starts jobs through a site's `USER_JOB_WRAPPER`, and learns when that has failed."""

import os
from pathlib import Path

from ..agent.client import Agent
from ..agent.types import Launch
from ..transfer.user_files import FileOperation, files_of
from .records import StopReason, failure

ERROR_VARIABLE = "_CONDOR_WRAPPER_ERROR_FILE"

_ERROR_FILE = ".job_wrapper_failure"
_MAX_REASON_BYTES = 1000


def through_wrapper(launch: Launch, wrapper: Path | None, scratch: str) -> Launch:
    if wrapper is None:
        return launch
    env = launch.env | {ERROR_VARIABLE: f"{scratch}/{_ERROR_FILE}"}
    argv, prefix = ([str(wrapper), *words] for words in (launch.argv, launch.shell_prefix))
    return launch._replace(argv=argv, env=env, shell_prefix=prefix)


def is_wrapped(launch: Launch) -> bool:
    return launch.env.get(ERROR_VARIABLE, "").endswith(_ERROR_FILE)


async def wrapper_failure(agent: Agent, scratch: str) -> StopReason | None:
    """What the wrapper has written to its error file. It counts as the machine's fault."""
    read = FileOperation(f"{scratch}/{_ERROR_FILE}", lambda fd: os.pread(fd, _MAX_REASON_BYTES, 0))
    try:
        text = " ".join((await files_of(agent).use(read)).decode(errors="replace").split())
    except OSError:
        return None
    return failure(f"USER_JOB_WRAPPER failed: {text}", None) if text else None
