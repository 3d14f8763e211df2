"""The systems under measurement, each behind the commands that a user would type."""

import contextlib
import json
import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SLOTS = 8
MEGABYTE = 10**6


class UnavailableError(Exception):
    """This host lacks what a measurement needs, so the table goes without it."""


class System:
    def __init__(self, name, prefix=(), env=None):
        self.name = name
        self.env = env
        self.master = None
        """The id of the process that all of the system's others descend from."""
        self._prefix = list(prefix)

    def shell(self, script, folder):
        """Run bash code where the system's commands are on PATH, and return what it prints."""
        command = self.command(["bash", "-ec", script], folder)
        done = subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True)
        self.check(done.returncode == 0, f"`{script}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def command(self, words, folder):
        return [*self._prefix, *words]

    def timed(self, script, folder):
        """Seconds that the code takes, without the cost of the prefix."""
        printed = self.shell(f"date +%s.%N; {{ {script}; }} >/dev/null; date +%s.%N", folder)
        begin, end = map(float, printed.split())
        return end - begin

    def check(self, condition, complaint):
        """A figure counts only if the work behind it was done."""
        if not condition:
            raise SystemExit(f"{self.name}: {complaint}")


@contextlib.contextmanager
def scratch_folder():
    """Open to all, as a peer may run commands and jobs as another user."""
    with tempfile.TemporaryDirectory(prefix="kuntur-benchmark-", dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def environment(**additions):
    """One that finds this interpreter's commands, and no pool of the caller's."""
    env = {name: value for name, value in os.environ.items() if name != "CONDOR_CONFIG"}
    return env | {"PATH": f"{sysconfig.get_path('scripts')}:{env['PATH']}"} | additions


@contextlib.contextmanager
def pool_of(system, folder, slots, *options):
    """Start a Kuntur pool with the system's commands, and stop it afterwards."""
    up = ["kuntur", "up", "--cpus", slots, "--memory", slots * 2048, *options]
    try:
        system.shell(shlex.join(map(str, up)), folder)
        listed = json.loads(system.shell("kuntur ps --json", folder))
        [system.master] = (each["pid"] for each in listed if each["name"] == "master")
        yield system
    finally:
        system.shell("kuntur down", folder)


@contextlib.contextmanager
def kuntur_pool(slots=SLOTS):
    """A personal pool of its own, with default settings."""
    with scratch_folder() as folder:
        system = System("Kuntur", env=environment(KUNTUR_HOME=str(folder / "home")))
        with pool_of(system, folder, slots):
            yield system


def htcondor_pool(prefix):
    if not prefix:
        raise UnavailableError("no --htcondor was given")
    system = System("HTCondor", shlex.split(prefix))
    with scratch_folder() as folder:
        system.master = int(system.shell("condor_config_val -schedd PPID", folder))
    return system


def taskvine_host(prefix):
    if not prefix:
        raise UnavailableError("no --taskvine was given")
    return System("TaskVine", env=environment(PATH=f"{prefix}/bin:{os.environ['PATH']}"))


def bare_host():
    """For the peers that need no pool."""
    return System("This host", env=environment())
