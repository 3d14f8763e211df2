"""Running a program to learn something from it."""

import asyncio
import contextlib
import os
import pwd
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from ...shared.errors import KunturError

_SECONDS = 120


class ProbeError(KunturError):
    pass


async def output_of(
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    account: pwd.struct_passwd | None = None,
) -> str:
    """Its stdout and stderr together. Raises ProbeError unless it succeeds."""
    identity: dict[str, Any] = {}
    if account:
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd="/",
            env=env,
            start_new_session=True,
            **identity,
        )
    except OSError as error:
        raise ProbeError(str(error)) from None
    try:
        async with asyncio.timeout(_SECONDS):
            output = os.fsdecode((await process.communicate())[0])
    except TimeoutError:
        raise ProbeError(f"{command[0]} did not end within {_SECONDS} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise ProbeError(f"{command[0]} ended with {process.returncode}: {output.strip()[-500:]}")
    return output
