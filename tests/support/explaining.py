"""Submitting small jobs, and asking `kuntur why` about them."""

import json
from itertools import count

from .waiting import wait_until


class Desk:
    def __init__(self, pool, folder):
        self.pool = pool
        self.folder = folder
        self.warnings = ""  # all that condor_submit has printed to stderr
        self._names = count()

    def run(self, *command, **options):
        return self.pool.run(*command, cwd=self.folder, **options)

    def shell(self, line):
        return self.run("sh", "-c", line).stdout

    def describe(self, name, lines, script="true", queue=1):
        """The script gets the job's number as $1."""
        program = self.folder / f"{name}.sh"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        text = f"executable = {name}.sh\narguments = $(Process)\n{lines}\nqueue {queue}\n"
        (self.folder / f"{name}.sub").write_text(text)

    def submit(self, lines, script="true", queue=1):
        self.describe(name := f"job{next(self._names)}", lines, script, queue)
        return self.submit_described(name)

    def submit_described(self, name):
        result = self.run("condor_submit", "-terse", f"{name}.sub")
        self.warnings += result.stderr
        return int(result.stdout.partition(".")[0])

    def groups(self, subject):
        return json.loads(self.run("kuntur", "why", "--json", subject).stdout)["groups"]

    def group(self, subject):
        [only] = self.groups(subject)
        return only

    def await_cause(self, subject, cause):
        seen = []

        def found():
            seen[:] = self.groups(subject)
            return next((group for group in seen if group["cause"] == cause), None)

        return wait_until(found, (cause, "but saw", seen))

    def paste(self, group):
        return self.shell(group["remedies"][0]["command"])

    def wait_for_empty_queue(self):
        wait_until(lambda: not self.run("condor_q", "-af", "ProcId").stdout, "the jobs to end")
