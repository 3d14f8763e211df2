"""A real personal pool, driven through its commands as a user would."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

from .needs import check_mark
from .waiting import wait_until

_SCRIPTS = sysconfig.get_path("scripts")
_COMMAND_SECONDS = 200


class Pool:
    """`with Pool(folder, config=["START = false"], workers=2) as pool:` starts and stops one."""

    def __init__(self, folder, config=(), workers=1, cpus=4, memory=4096, listen=""):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home = self.folder / "home"
        self.config_file = self.folder / "pool.config"
        self.configure(config)
        self._options = ["--workers", workers, "--cpus", cpus, "--memory", memory]
        self._options += ["--listen", listen] if listen else []
        self.env = {
            **{name: value for name, value in os.environ.items() if name != "CONDOR_CONFIG"},
            "KUNTUR_HOME": str(self.home),
            "PATH": f"{_SCRIPTS}:{os.environ['PATH']}",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def configure(self, lines):
        """Replace the pool's settings. A running pool needs `condor_reconfig` to see them."""
        lines = [lines] if isinstance(lines, str) else lines
        self.config_file.write_text("".join(f"{line}\n" for line in lines))

    def start(self):
        check_mark("brokers")
        return self.run("kuntur", "up", *self._options, "--config", self.config_file)

    def stop(self):
        return self.run("kuntur", "down")

    def run(self, *command, cwd=None, input=None, check=True, env=None, timeout=_COMMAND_SECONDS):
        """Run a command to its end. The result has `stdout`, `stderr` and `returncode`."""
        result = subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.folder,
            env={**self.env, **(env or {})},
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
        return result

    def submit(self, text, cwd):
        """Submit a description from the folder `cwd`, and return the cluster's id."""
        printed = self.run("condor_submit", "-terse", "-", cwd=cwd, input=text).stdout
        return int(printed.partition(".")[0])

    def processes(self):
        return json.loads(self.run("kuntur", "ps", "--json", check=False).stdout)

    def pids(self, name):
        return [process["pid"] for process in self.processes() if process["name"] == name]

    def pid(self, name):
        """The first process of that name, waited for if it is being restarted."""
        return wait_until(lambda: self.pids(name), f"a process named {name}")[0]

    def log(self, name):
        return (self.home / "log" / f"{name}.log").read_text()
