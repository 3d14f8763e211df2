"""How many short jobs a system ends in a second, and where the CPU time for each goes."""

import importlib.util
import secrets
import shlex
import signal
import sys
from pathlib import Path

from jobs import describe, run_all, wait_until_empty
from processes import CpuMeter
from systems import SLOTS, UnavailableError

_SMALL_FILE_BYTES = 1024
_HYPERQUEUE_SECONDS = 90
_KILLED = 128 + signal.SIGKILL
_LOOPBACK_ONLY = "unshare --map-root-user --net"


def no_op(system, folder, jobs):
    describe(folder, jobs=jobs)
    return _rate_and_cost(system, folder, jobs)


def small_files(system, folder, jobs):
    """Each job has an input of its own, so that no cache helps."""
    contents = [secrets.token_bytes(_SMALL_FILE_BYTES) for _ in range(jobs)]
    for number, content in enumerate(contents):
        (folder / f"input.{number}").write_bytes(content)
    describe(
        folder,
        "/bin/cp",
        jobs,
        arguments="--verbose input.$(Process) output.$(Process)",
        should_transfer_files="YES",
        transfer_input_files="input.$(Process)",
        output="stdout.$(Process)",
    )
    figures = _rate_and_cost(system, folder, jobs)
    for number, content in enumerate(contents):
        copied = (folder / f"output.{number}").read_bytes() == content
        told = f"output.{number}" in (folder / f"stdout.{number}").read_text()
        system.check(copied and told, f"the files of job {number} came back wrong")
    return figures


def _rate_and_cost(system, folder, jobs):
    meter = CpuMeter(system)
    rate = jobs / run_all(system, folder, jobs)
    clients = meter.seconds()["clients"]
    wait_until_empty(system, folder)  # moving the jobs to the history is part of their cost
    used = meter.seconds()
    used["clients"] = clients
    used["total"] = used.total()
    return {"rate": rate, "cpu": {part: 1000 * seconds / jobs for part, seconds in used.items()}}


def xargs(system, folder, jobs):
    return {"rate": jobs / system.timed(f"seq {jobs} | xargs -P{SLOTS} -n1 /bin/true", folder)}


def hyperqueue(system, folder, jobs):
    """Its server listens on every interface, so it gets a network that has only loopback."""
    if not importlib.util.find_spec("hyperqueue"):
        raise UnavailableError("the `bench` extra is not installed")
    program = [sys.executable, Path(__file__).with_name("hyperqueue_no_op.py"), jobs, SLOTS]
    limited = shlex.join(map(str, ["timeout", "--signal=KILL", _HYPERQUEUE_SECONDS, *program]))
    inside = f"PATH=$PATH:/usr/sbin:/sbin ip link set lo up; {limited} || test $? = {_KILLED}"
    system.shell(f"{_LOOPBACK_ONLY} sh -ec {shlex.quote(inside)}", folder)
    if not (folder / "seconds").exists():
        raise UnavailableError(f"it took more than {_HYPERQUEUE_SECONDS} s")
    return {"rate": jobs / float((folder / "seconds").read_text())}
