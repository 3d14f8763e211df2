"""A pool whose daemons are root, and whose jobs run as their owner and in cgroups."""

import contextlib
import os
import sys
from pathlib import Path

from jobs import describe, run_all
from systems import SLOTS, System, UnavailableError, environment, pool_of, scratch_folder

sys.path.append(str(Path(__file__).resolve().parents[1]))

from support.users import Users

OWNER = "ann"


class Account(System):
    """The pool as one user sees it, inside the mount namespace where that user exists."""

    def __init__(self, users, user, **variables):
        super().__init__("Kuntur, shared pool", env=environment(**variables))
        self._users = users
        self._user = user

    def command(self, words, folder):
        return self._users.command(words, self._user, folder)


@contextlib.contextmanager
def shared_pool():
    """The user ends with the namespace, and the startd removes its cgroups when it stops."""
    if os.geteuid():
        raise UnavailableError("only root can switch users")
    with Users(OWNER) as users:
        top = users.folder
        config = top / "pool.config"
        config.write_text(f"SHARED_POOL = true\nRUN = {top}/run\nEXECUTE = {top}/execute\n")
        root = Account(users, "root", KUNTUR_HOME=str(top / "home"))
        owner = Account(users, OWNER, KUNTUR_HOME="", CONDOR_CONFIG=str(config))
        with pool_of(root, top, SLOTS, "--config", config):
            owner.master = root.master
            _check_confinement(owner, users.uids[OWNER])
            yield owner


def _check_confinement(system, uid):
    with scratch_folder() as folder:
        describe(folder, "/bin/cat", arguments="/proc/self/status /proc/self/cgroup", output="seen")
        run_all(system, folder)
        seen = (folder / "seen").read_text()
    system.check(f"Uid:\t{uid}\t" in seen, "a job did not run as its owner")
    if "/job_" not in seen:
        raise UnavailableError("the startd may not make cgroups here")
