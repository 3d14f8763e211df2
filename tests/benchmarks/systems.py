"""The batch systems under measurement, each behind HTCondor's commands."""

import contextlib
import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SLOTS = 8


class System:
    def __init__(self, name, prefix=(), env=None):
        self.name = name
        self.env = env
        self._prefix = list(prefix)

    def shell(self, script, folder):
        """Run bash code where the system's commands are on PATH, and return what it prints."""
        command = [*self._prefix, "bash", "-ec", script]
        done = subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{self.name}: `{script}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def timed(self, script, folder):
        """Seconds that the code takes, without the cost of the prefix."""
        printed = self.shell(f"date +%s.%N; {{ {script}; }} >/dev/null; date +%s.%N", folder)
        begin, end = map(float, printed.split())
        return end - begin


@contextlib.contextmanager
def scratch_folder():
    """Open to all, as a peer may run commands and jobs as another user."""
    with tempfile.TemporaryDirectory(prefix="kuntur-benchmark-", dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


@contextlib.contextmanager
def kuntur_pool():
    """A personal pool of its own, with default settings."""
    with scratch_folder() as folder:
        env = {name: value for name, value in os.environ.items() if name != "CONDOR_CONFIG"}
        env["KUNTUR_HOME"] = str(folder / "home")
        env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
        system = System("Kuntur", env=env)
        system.shell(f"kuntur up --cpus {SLOTS} --memory {SLOTS * 2048}", folder)
        try:
            yield system
        finally:
            system.shell("kuntur down", folder)


def htcondor_pool(prefix):
    return System("HTCondor", shlex.split(prefix))
