"""Starts an ssh server inside a running job, and gives an interactive job its program."""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from ..agent.client import Agent
from ..agent.lifecycle import interpreter_environment
from ..agent.types import Launch
from ..errors import KunturError
from ..ipc.packing import pack
from ..job.job_files import OWN_PREFIX
from .login import READY, JobContext

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

START_SECONDS = 60
_ERROR_BYTES = 2**14
_SERVER = (sys.executable, "-P", "-X", "utf8", "-m", f"{__package__}.server")
_PLACEHOLDER = (sys.executable, "-P", "-S", f"{os.path.dirname(__file__)}/placeholder.py")


class ShellError(KunturError):
    """There can be no shell in the job. The text is for its owner."""


def as_interactive(launch: Launch) -> Launch:
    """The same launch with a program that only lasts as long as someone is logged in.

    The job's variables stay in the launch for its shells, and are kept from that program.
    """
    variables = map("=".join, interpreter_environment().items())
    return launch._replace(argv=["/usr/bin/env", "-i", *variables, *_PLACEHOLDER, _fifo(launch)])


def _fifo(launch: Launch) -> str:
    return f"{launch.folders[0]}/{OWN_PREFIX}sessions"


def _no_cgroups() -> AbstractContextManager[Sequence[int]]:
    return contextlib.nullcontext(())


async def start_server(
    agent: Agent,
    key: str,
    cgroups: Callable[[], AbstractContextManager[Sequence[int]]] = _no_cgroups,
    idle_seconds: int = 0,
) -> Connection:
    """Connect to a new server in the job that has this key. Raises ShellError.

    `cgroups` lends the job's `Launch.cgroups`. The idle limit holds only for an interactive job.
    """
    try:
        job = await agent.launch_of(key)
        # Without the job's variables, which could keep Python from starting.
        server = job._replace(argv=_SERVER, env=interpreter_environment())
        with cgroups() as members:
            descriptor = await agent.join(server._replace(cgroups=members))
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
    except OSError as error:
        raise ShellError(error.strerror or str(error)) from None
    context = JobContext(job.shell_prefix, job.env)
    if job.argv[-1] == _fifo(job):
        context = context._replace(fifo=_fifo(job), idle_seconds=idle_seconds)
    try:
        writer.write(pack(context))
        await _await_ready(reader)
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer


async def _await_ready(reader: asyncio.StreamReader) -> None:
    """A server that fails has printed why. It is the job's to tamper with, so little is read."""
    printed = b""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(START_SECONDS):
            while len(printed) < _ERROR_BYTES and (more := await reader.read(_ERROR_BYTES)):
                if (printed := printed + more).endswith(READY):
                    return
    cause = printed.decode(errors="replace").strip().rpartition("\n")[2]
    raise ShellError(f"its ssh server did not start: {cause[:200] or 'the job may have ended'}")
