"""A pool that several temporary users share."""

import json
import os
import sys
import textwrap

from kuntur.deploy.brokers.programs import find_programs

from .pool import Pool
from .waiting import wait_until

SETTINGS = ["SHARED_POOL = true", "MAX_CONNECTIONS_PER_USER = 150", "MAX_PENDING_MB_PER_USER = 8"]


class SharedPool(Pool):
    def __init__(self, users, workers=1):
        # Fetched here if need be: the users' namespace hides what a download needs of root's home.
        find_programs(os.environ.get("_CONDOR_BROKER_SOURCE", "auto"), False, print)
        self.users = users
        self.public = users.folder / "public.config"
        self.public.write_text(f"RUN = {users.folder}/run\nEXECUTE = {users.folder}/execute\n")
        super().__init__(users.folder / "pool", workers=workers, cpus=8)

    def configure(self, lines):
        super().configure([self.public.read_text(), *SETTINGS, *lines])

    def use(self, lines):
        goal = self.log_of_startd().count('"reconfigured"') + 1
        self.configure(lines)
        self.run("condor_reconfig")
        wait_until(lambda: self.log_of_startd().count('"reconfigured"') >= goal, "the startd")

    def log_of_startd(self):
        return next((self.home / "log").glob("startd*.log")).read_text()

    def run(self, *command, user="root", **options):
        folder = self.folder if user == "root" else self.users.home(user)
        env = {} if user == "root" else {"CONDOR_CONFIG": str(self.public), "KUNTUR_HOME": ""}
        return super().run(*self.users.command(command, user, folder), env=env, **options)

    def client(self, code):
        """The command line of a program that talks to the schedd without the usual commands."""
        prelude = "from kuntur.shared.client.connection import *\n"
        prelude += f"path = Path('{self.users.folder}/run/schedd.sock')\n"
        prelude += "def connect(): return ScheddConnection(open_socket(path, 0))\n"
        prelude += "from kuntur.shared.protocol.client.events import *\n"
        prelude += "from kuntur.shared.protocol.client.jobs import *\n"
        return [sys.executable, "-c", prelude + textwrap.dedent(code)]

    def python(self, user, code):
        return self.run(*self.client(code), user=user, check=False)

    def script(self, user, name, script, *lines):
        """Submit a shell script whose output goes to NAME.out in the user's home."""
        self.run(
            "sh", "-c", f"cat > {name}; chmod +x {name}", user=user, input=f"#!/bin/sh\n{script}"
        )
        text = "\n".join([f"executable = {name}", f"output = {name}.out", *lines, "queue"])
        submit = ("condor_submit", "-terse", "-disable", "-")
        return int(self.run(*submit, user=user, input=text).stdout.partition(".")[0])

    def fate(self, cluster):
        def settled():
            held = ("condor_q", cluster, "-constraint", "JobStatus == 5", "-json")
            shown = self.run(*held).stdout or self.run("condor_history", cluster, "-json").stdout
            return json.loads(shown or "[]")

        return wait_until(settled, f"job {cluster} to end or be held", timeout=120)[0]

    def output(self, user, name):
        path = self.users.home(user) / f"{name}.out"
        return wait_until(lambda: path.exists() and path.read_text(), f"{path}", timeout=120)
