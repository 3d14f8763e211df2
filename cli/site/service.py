"""The host's systemd service."""

import os
import re
import signal
import sys
from pathlib import Path

from ...shared.agent.stopping import stop_all
from ...shared.supervision import processes
from ..pool.home import PoolError, write_whole
from ..pool.leftovers import end_services
from ..pool.lifecycle import await_ready
from ..pool.status import read_status
from .home import Say, SiteHome
from .installing import run_tool

UNIT = "kuntur.service"
_TEMPLATE = Path(__file__).parents[2] / "deploy" / UNIT
_TEMPLATE_PROGRAM = "/usr/local/bin/kuntur"
_UNIT_FOLDER = Path("/etc/systemd/system")
_STOP_SECONDS = 180


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def installed_unit() -> str:
    """The unit's text, for the program that is running now. An error if it cannot be used here."""
    if not has_systemd():
        raise PoolError("This host does not run systemd. Add --no-systemd.")
    return unit_text(os.path.abspath(sys.argv[0]))


def unit_text(program: str) -> str:
    if not re.fullmatch(r"[\w/.+@,=-]+", program):
        raise PoolError(
            f"A unit cannot name {program!r}. Install Kuntur in a folder with a plain name."
        )
    return _TEMPLATE.read_text().replace(_TEMPLATE_PROGRAM, program)


def start(home: SiteHome, unit: str | None, say: Say) -> None:
    """Have the host run as it is now set up. Without a `unit`, only say how."""
    if unit is None:
        status = read_status(home)
        verb = "Restart" if status and status.master.is_alive else "Start"
        say(f"{verb} this host's daemons, in the foreground, with: kuntur master")
        return
    write_whole(_UNIT_FOLDER / UNIT, unit, 0o644)
    run_tool("systemctl", "daemon-reload")
    run_tool("systemctl", "enable", UNIT)
    say(f"Starting {UNIT}...")
    try:
        run_tool("systemctl", "restart", UNIT)
        await_ready(home)
    except PoolError as error:
        status = read_status(home)
        if status and status.master.is_alive and status.phase == "running":
            raise  # its daemons wait for something, such as a manager that is down
        run_tool("systemctl", "stop", UNIT)  # or systemd would keep starting it
        cause = status.failure if status and status.failure else error
        raise PoolError(
            f"{UNIT} did not start: {cause}\nSee `journalctl -u kuntur`, then run: kuntur setup"
        ) from None


def remove(home: SiteHome) -> None:
    """Undo `start`."""
    run_tool("systemctl", "disable", "--now", UNIT)
    stop(home)
    (_UNIT_FOLDER / UNIT).unlink()
    run_tool("systemctl", "daemon-reload")


def stop(home: SiteHome) -> None:
    """End the daemons and the jobs, whether or not a master is still there."""
    if status := read_status(home):
        processes.end([status.master], signal.SIGQUIT, _STOP_SECONDS)
        end_services(read_status(home) or status, keep_jobs=False)
        stop_all(Path(status.run_folder))
