"""An interactive job from its submission on: waits for its slot, opens a shell, and sees it off."""

import sys
import time
from contextlib import suppress

from ..classad import ClassAd
from ..errors import KunturError
from ..job.ids import JobId
from ..job.status import JobStatus
from ..protocol.client.jobs import Selection
from ..protocol.client.shell import AwaitRunning
from .schedd import Schedd
from .ssh_to_job import SshInvocation, await_running, run_ssh
from .text import printable

_POLL_SECONDS = 0.1
_LINGER_SECONDS = 10  # a job that runs on for longer has another session
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)
_SHOWN = ("JobStatus", "HoldReason", "RemoteHost", "NumJobStarts")


def run_interactive(schedd: Schedd, cluster: int) -> int:
    """Returns the shell's exit status. A job that cannot be used, or used further, is removed."""
    job = JobId(cluster, 0)
    only = Selection(jobs=[job])
    try:
        waiting = f"Waiting for job {job} to start. `kuntur why {job}` says what it waits for."
        await_running(schedd, AwaitRunning(job, waits=True, removes=True), lambda: _say(waiting))
        entered = next(iter(list(schedd.query(only, _SHOWN))), ClassAd())
        _say(f"Welcome to {printable(entered.string('RemoteHost'))}!")
        schedd.close()  # it may not outlast the session
        status = run_ssh(SshInvocation(job))
    except BaseException:
        with suppress(KunturError):
            schedd.act("remove", only, "its interactive session was given up")
        raise
    _await_end(schedd, job, entered.integer("NumJobStarts"))
    if schedd.is_remote:
        from .auto_fetch import fetch_patiently

        fetch_patiently(only, _say)
    return status


def _await_end(schedd: Schedd, job: JobId, starts: int) -> None:
    """The job ends with its last session, and returns the files that were made in it."""
    only, deadline = Selection(jobs=[job]), time.monotonic() + _LINGER_SECONDS
    while found := list(schedd.query(only, _SHOWN)):
        status = found[0].integer("JobStatus")
        if status in _ENDED:
            return
        if status in (JobStatus.HELD, JobStatus.IDLE) or found[0].integer("NumJobStarts") > starts:
            reason = found[0].string("HoldReason") or "it has lost its slot"
            _say(f"Job {job} is removed: {printable(reason)}")
            schedd.act("remove", only, "its interactive session is over")
            return
        if status != JobStatus.TRANSFERRING_OUTPUT and time.monotonic() > deadline:
            _say(f"Job {job} has not ended yet. It ends with its last session, or at `condor_rm`.")
            return
        time.sleep(_POLL_SECONDS)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
