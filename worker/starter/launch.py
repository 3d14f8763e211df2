"""What the agent is asked to start, and what it means when that fails."""

import errno
import os
from functools import lru_cache

from ...shared.agent.client import Agent
from ...shared.agent.types import Launch, SpawnError
from ...shared.classad import Attributes, ClassAd
from ...shared.classad.formats import write_old
from ...shared.job.arguments import QuotingError
from ...shared.job.hold_codes import HoldCode
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE, command_line, launch_environment
from ..staging import Layout
from .assignment import Note
from .verdict import CannotStartError

_SHORTAGES = {errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
_HOLDS = {
    "cwd": (HoldCode.IWD_ERROR, "Cannot access initial working directory {}"),
    "stdin": (HoldCode.UNABLE_TO_OPEN_INPUT, "Failed to open '{}' as standard input"),
    "stdout": (HoldCode.UNABLE_TO_OPEN_OUTPUT, "Failed to open '{}' as standard output"),
    "stderr": (HoldCode.UNABLE_TO_OPEN_OUTPUT, "Failed to open '{}' as standard error"),
    "exec": (HoldCode.FAILED_TO_CREATE_PROCESS, "Failed to execute '{}'"),
}


def make_launch(note: Note, job: ClassAd, slot: ClassAd, layout: Layout, user: str) -> Launch:
    scratch, claim = note.assignment.scratch, note.assignment.claim
    cpus = claim.resources["Cpus"]
    try:
        argv = command_line(job, layout.executable)
        env = launch_environment(
            job, user=user, scratch=scratch, cwd=layout.folder, cpus=cpus, slot=claim.name
        )
    except QuotingError as error:
        raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, str(error)) from None
    ads = {JOB_AD_FILE: note.job, MACHINE_AD_FILE: slot.attributes()}
    return Launch(
        key=scratch,
        argv=argv,
        env=env,
        cwd=layout.folder,
        stdin=layout.stdin,
        stdout=layout.stdout,
        stderr=layout.stderr,
        core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
        folders=[scratch],
        files=[(f"{scratch}/{name}", _ad_file(ad)) for name, ad in ads.items()],
    )


def _ad_file(ad: Attributes) -> bytes:
    return b"".join(map(_ad_line, ad.items()))


@lru_cache(maxsize=1024)  # most lines are the same for one job as for the last
def _ad_line(attribute: tuple[str, str]) -> bytes:
    return os.fsencode(write_old(dict([attribute])))


async def explain_failure(
    agent: Agent, error: SpawnError, job: ClassAd, layout: Layout
) -> Exception:
    """A hold if the job is at fault; else the error itself."""
    if error.step == "prepare" or error.errno in _SHORTAGES:
        return error
    code, what = _HOLDS[error.step]
    name = job.string("Cmd") if error.step == "exec" else error.filename
    cause = error.strerror
    if error.step == "exec" and error.errno in (errno.ENOENT, errno.ENOEXEC):
        cause = await _script_trouble(agent, layout.executable) or cause
    return CannotStartError(code, error.errno or 0, f"{what.format(name)}: {cause}")


async def _script_trouble(agent: Agent, path: str) -> str:
    try:
        with open(await agent.open(path), "rb") as file:  # noqa: ASYNC230
            line = file.readline(256)
    except OSError:
        return ""
    if not line.startswith(b"#!"):
        return ""
    if line.endswith(b"\r\n"):
        return "its #! line ends in CRLF (Windows line ends); convert the file with dos2unix"
    return f"the interpreter in its line `{os.fsdecode(line.strip())}` is missing"
