"""How many no-op jobs a second the peers run that do not have HTCondor's commands."""

import importlib.util
import shlex
import signal
import sys
import time
from pathlib import Path

from jobs import wait_until
from systems import SLOTS, UnavailableError

_PATIENCE_SECONDS = 90
_KILLED = 128 + signal.SIGKILL
# The PID namespace ends every process of the peer along with the first.
_ISOLATED = "unshare --map-root-user --net --pid --fork --mount-proc"


def xargs(system, folder, jobs):
    return {"rate": jobs / system.timed(f"seq {jobs} | xargs -P{SLOTS} -n1 /bin/true", folder)}


def hyperqueue(system, folder, jobs):
    if not importlib.util.find_spec("hyperqueue"):
        raise UnavailableError("the `bench` extra is not installed")
    program = sys.executable, Path(__file__).with_name("on_hyperqueue.py"), jobs, SLOTS
    return {"rate": jobs / _seconds_in_isolation(system, folder, program)}


def taskvine(system, folder, requests):
    (folder / "requests").write_text(" ".join(map(str, requests)))
    program = "python", Path(__file__).with_name("on_taskvine.py"), SLOTS
    return {"rate": len(requests) / _seconds_in_isolation(system, folder, program)}


def _seconds_in_isolation(system, folder, program):
    """These peers listen on every address, so they get a network that has only loopback."""
    limited = shlex.join(map(str, ["timeout", "--signal=KILL", _PATIENCE_SECONDS, *program]))
    inside = f"PATH=$PATH:/usr/sbin:/sbin ip link set lo up; {limited} || test $? = {_KILLED}"
    system.shell(f"{_ISOLATED} sh -ec {shlex.quote(inside)}", folder)
    if not (folder / "seconds").exists():
        raise UnavailableError(f"it took more than {_PATIENCE_SECONDS} s")
    return float((folder / "seconds").read_text())


def slurm_array(system, folder, jobs):
    began = time.monotonic()
    submit = f"sbatch --parsable --array=1-{jobs} --output=/dev/null --wrap=/bin/true"
    listing = f"squeue --noheader --array --jobs={system.shell(submit, folder).strip()} -o %T"
    wait_until(system, lambda: not system.shell(listing, folder), "the array")
    seconds = time.monotonic() - began
    ended = system.shell(f"{listing} --states=all", folder).split()
    system.check(set(ended) == {"COMPLETED"}, "a job of the array failed")
    return {"rate": jobs / seconds}
