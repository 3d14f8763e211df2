"""Starting, stopping and reconfiguring a personal pool, from outside its master."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from ...shared.agent.stopping import stop_all
from ...shared.config.settings import pool as settings
from ...shared.supervision import logfiles, processes
from .choices import Choices
from .home import Home, PoolError, locked, write_private
from .leftovers import end_services
from .logout import scope_prefix
from .plan import Plan
from .setup import prepare
from .shared_home import require_no_other_host
from .status import Status, read_status, running_status

Say = Callable[[str], None]

_POLL_SECONDS = 0.05
_RECOVER_SECONDS = 120
_STOP_SECONDS = 180
_RECONFIG_SECONDS = 30


def up(home: Home, asked: Choices, say: Say) -> bool:
    """Return once a job could run, with whether the pool had to be started."""
    home.create()
    with _turn(home, say):
        require_no_other_host(home, say)
        earlier = Choices.read(home)
        status = read_status(home)
        if status and status.master.is_alive and status.phase != "stopping":
            _require_same(earlier, asked)
            await_ready(home)
            return False
        plan, config = prepare(home, earlier, asked, say)
        if status:
            processes.end([status.master], signal.SIGTERM, _STOP_SECONDS)
            end_services(status, keep_jobs=True)
        say("Starting the pool...")
        start_master(home, plan, config[settings.LOG])
        for repair in running_status(home).repairs:
            say(repair)
        return True


def down(home: Home, say: Say) -> bool:
    """Return whether anything was running."""
    if not home.lock.exists():
        return False
    home.check_owner()
    with _turn(home, say):
        require_no_other_host(home, say)
        status = read_status(home)
        if status is None:
            return False
        known = [status.master, *(entry.process for entry in status.entries if entry.process)]
        was_running = any(process.is_alive for process in known)
        processes.end([status.master], signal.SIGQUIT, _STOP_SECONDS)
        end_services(read_status(home) or status, keep_jobs=False)
        stop_all(Path(status.run_folder))
        home.status.unlink(missing_ok=True)
        return was_running


def reconfig(home: Home, status: Status) -> None:
    """Return once the master has told every daemon to read the configuration again."""
    status.master.send(signal.SIGHUP)
    deadline = time.monotonic() + _RECONFIG_SECONDS
    while running_status(home).reconfigs == status.reconfigs:
        if time.monotonic() > deadline:
            raise PoolError(f"The master, process {status.master.pid}, does not answer.")
        time.sleep(_POLL_SECONDS)


def start_master(home: Home, plan: Plan, logs: Path) -> None:
    """Return when all that `plan` names is ready. After a failure, none of it is running."""
    write_private(home.plan, plan.to_json())
    log = logs / "master.log"
    log_start = logfiles.size(log)
    with log.open("ab") as stream:
        master = subprocess.Popen(
            [*scope_prefix(), sys.executable, "-P", "-m", f"{__package__}.master", home.path],
            env=home.environment(),
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        while master.poll() is None:
            status = read_status(home)
            if status and status.master.pid == master.pid and status.phase == "running":
                return
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        master.terminate()
        master.wait()
        raise
    status = read_status(home)
    if status and status.master.pid == master.pid:
        end_services(status, keep_jobs=False)
        if status.failure:
            raise PoolError(f"The pool did not start: {status.failure}")
    last_words = logfiles.last_words(log, log_start)
    raise PoolError(f"The pool did not start: its master ended.\n{last_words}\nIts log is {log}")


def _turn(home: Home, say: Say) -> AbstractContextManager[None]:
    return locked(home.lock, lambda: say("Waiting for another `kuntur up` or `kuntur down`..."))


def _require_same(running: Choices, asked: Choices) -> None:
    running = running._replace(workers=running.workers or 1)
    changed = [
        f"--{name}"
        for name, old, new in zip(Choices._fields, running, running.updated(asked), strict=True)
        if old != new
    ]
    if changed:
        raise PoolError(
            f"The pool is already running, with another {' and '.join(changed)}. "
            "To change that, run `kuntur down` first; the queue is kept."
        )


def await_ready(home: Home) -> None:
    deadline = time.monotonic() + _RECOVER_SECONDS
    while not (status := running_status(home)).is_ready:
        if time.monotonic() > deadline:
            late = ", ".join(entry.label for entry in status.entries if not entry.ready)
            logs = home.load_config()[settings.LOG]
            raise PoolError(f"The pool is running, but not ready: {late}. The logs are in {logs}")
        time.sleep(_POLL_SECONDS)
