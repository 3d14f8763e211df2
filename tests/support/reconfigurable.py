"""A pool whose settings a test may change, which spares it the start of one of its own."""

import os
import signal

from .pool import Pool
from .waiting import wait_until

_DAEMONS = ("schedd", "shadow", "negotiator", "startd")


class ReconfigurablePool(Pool):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._is_changed = False
        self._restarted = ()

    def use(self, lines, restart=()):
        """Return once the daemons have these settings; those in `restart` are started afresh."""
        self.configure(lines)
        self._is_changed = bool(lines)
        self._restarted = restart
        goal = self._count("reconfigured") + sum(len(self.pids(name)) for name in _DAEMONS)
        self.run("condor_reconfig")
        wait_until(lambda: self._count("reconfigured") >= goal, "the daemons to reconfigure")
        victims = [pid for name in restart for pid in self.pids(name)]
        goal = self._count("ready") + len(victims)
        for pid in victims:
            os.kill(pid, signal.SIGTERM)
        wait_until(lambda: self._count("ready") >= goal, "the daemons to restart")

    def reset(self):
        """Empty the queue, and return to the default settings."""
        self.run("condor_rm", "-all", check=False)
        self.run("condor_rm", "-all", "-forcex", check=False)
        claimed = ("condor_status", "-constraint", "JobId =!= undefined", "-af", "Name")
        wait_until(lambda: not self.run(*claimed).stdout, "the slots to be free")
        if self._is_changed:
            self.use([], self._restarted)

    def _count(self, event):
        logs = (log for name in _DAEMONS for log in (self.home / "log").glob(f"{name}*.log"))
        return sum(log.read_text().count(f'"event": "{event}"') for log in logs)
