"""A virtual machine with systemd and version 2 cgroups. tests/guest/README.md says what it has."""

import json
import os
import shlex
import subprocess
import textwrap

from .needs import need

_VARIABLE = "KUNTUR_TEST_GUEST"
_COMMAND_SECONDS = 600


class Guest:
    def __init__(self):
        self._command = shlex.split(os.environ.get(_VARIABLE, ""))
        need(self._command, f"a guest: set {_VARIABLE}, as tests/guest/README.md describes")

    def shell(self, script, user="root", check=True):
        """Run a bash script that stops at its first failure, and return what it printed."""
        script = f"set -e\n{textwrap.dedent(script)}"
        if user != "root":
            inner = shlex.join(["bash", "-c", script])
            script = f"cd ~{user}; exec setpriv --reuid={user} --regid={user} --init-groups "
            script += f"--reset-env {inner}"
        result = self._call("run", "-", input=script)
        assert not check or result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout.strip()

    def wait_until(self, test, user="root", seconds=120):
        """Repeat a shell command in the guest until it succeeds."""
        loop = f"until {test}; do ((SECONDS < {seconds})); sleep 1; done"
        self.shell(loop, user)

    def wait_for_pool(self):
        """Without Kuntur's commands, whose starts would slow the brokers' on a single core."""
        self.wait_until('[ "$(systemctl show -P StatusText kuntur)" = Ready ]', seconds=500)

    def reboot(self):
        assert self._call("reboot").returncode == 0

    def reset(self):
        """Stop the guest and forget its changes. The next script boots it."""
        assert self._call("down").returncode == 0

    def submit(self, user, name, script, *lines, folder="~"):
        """Submit a bash script, whose stdout and stderr go to NAME.out. Returns its cluster."""
        program = f"#!/bin/bash\n{textwrap.dedent(script)}\n"
        files = [f"executable = {name}", f"output = {name}.out", f"error = {name}.out"]
        description = "\n".join([*files, *lines, "queue"])
        commands = [
            f"cd {folder}",
            f"printf %s {shlex.quote(program)} >{name}",
            f"chmod +x {name}",
            f"printf %s {shlex.quote(description)} | condor_submit -terse - 2>/dev/null",
        ]
        return int(self.shell("\n".join(commands), user).partition(".")[0])

    def fate(self, cluster):
        """The job's ad, once it has ended or is held."""
        held = f"condor_q {cluster} -constraint 'JobStatus == 5' -json"
        script = f"{held} | grep . || condor_history {cluster} -json"
        self.wait_until(f"{{ {script}; }} | grep -q ClusterId", seconds=300)
        return json.loads(self.shell(script))[0]

    def _call(self, *arguments, input=""):
        return subprocess.run(
            [*self._command, *arguments],
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
