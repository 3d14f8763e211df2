"""Finds a program that a setting names, and runs one to learn something from it."""

import asyncio
import contextlib
import os
import pwd
import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from ...shared.config import Config
from ...shared.config.setting import Setting
from ...shared.errors import KunturError


class ProbeError(KunturError):
    """A program that a probe needs is missing or does not work."""


async def run_probe(
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    account: pwd.struct_passwd | None = None,
    *,
    seconds: int = 120,
    check: bool = True,
) -> str:
    """Return a command's stdout and stderr together. Raises ProbeError if it fails or hangs."""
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
        async with asyncio.timeout(seconds):
            output = os.fsdecode((await process.communicate())[0])
    except TimeoutError:
        raise ProbeError(f"{command[0]} did not end within {seconds} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if check and process.returncode:
        raise ProbeError(f"{command[0]} ended with {process.returncode}: {output.strip()[-500:]}")
    return output


def find_program(config: Config, setting: Setting[str]) -> str | None:
    """The program's path, or None if the machine has none. One that was set must exist."""
    if program := shutil.which(config[setting]):
        return os.path.abspath(program)
    if config.is_set(setting):
        raise ProbeError(f"{setting.name} is `{config[setting]}`, which is not a program")
    return None
