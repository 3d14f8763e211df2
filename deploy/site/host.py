"""Sets up a shared pool's host: its configuration, folders, users and systemd unit."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ...shared.config import Config
from ...shared.config.settings import master as site_settings
from ...shared.config.settings.startd import NUM_CPUS
from ...shared.daemon.folders import secure_folders
from ..brokers.accounts import MACHINE, check_name
from ..home import (
    PoolError,
    Say,
    SiteHome,
    make_folders,
    readable_by_all,
    write_file,
)
from ..master.control import await_ready, live_status, read_status, stop_everything
from .records import HostRecord

SLOT_USER_PREFIX = "kuntur-slot"
_HEADING = "# `kuntur setup` rewrites this file. Put your own settings in files in config.d.\n"


def install_host(home: SiteHome, host: HostRecord, say: Say) -> None:
    """Write the host's configuration, and prepare the host for it."""
    if home.config.exists() and not home.config.read_bytes().startswith(_HEADING.encode()):
        raise PoolError(
            f"{home.config} is not the file that `kuntur setup` writes. "
            f"Move it into {home.local_configs}."
        )
    write_file(home.config, config_text(home, host), 0o644)
    config = home.load_config()
    for warning in config.warnings:
        say(f"Warning: {warning}")
    prepare_host(config, host)


def prepare_host(config: Config, host: HostRecord) -> None:
    """Make the folders and slot users that the configuration asks for. Each start repeats this."""
    with readable_by_all():  # for the folders above them
        make_folders(config)
    secure_folders(config)
    if MACHINE in host.roles:
        for name in slot_users(config):
            add_user(name, "Runs Kuntur's jobs")


def config_text(home: SiteHome, host: HostRecord) -> str:
    values = {
        "FULL_HOSTNAME": host.name,
        "CONDOR_HOST": host.manager,
        "UID_DOMAIN": host.uid_domain,
    }
    for name, value in values.items():
        check_name(value, name)
    values |= {
        "SHARED_POOL": "true",
        "LOCAL_DIR": str(home.path),
        "CENTRAL_CONFIG_FILE": str(home.central_copy),
        "LOCAL_CONFIG_DIR": str(home.local_configs),
    }
    return _HEADING + "".join(f"{name} = {value}\n" for name, value in values.items())


def slot_users(config: Config) -> list[str]:
    count = config[site_settings.NUM_SLOT_USERS]
    count = config[NUM_CPUS] if count is None else count
    return [f"{SLOT_USER_PREFIX}{number}" for number in range(1, count + 1)]


def user_exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def add_user(name: str, purpose: str) -> None:
    """Add a system account with a group of its own, no home and no login, unless it exists."""
    if not user_exists(name):
        no_login = shutil.which("nologin", path=_search_path()) or "/bin/false"
        options = ["--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent"]
        run_tool("useradd", *options, "--shell", no_login, "--comment", purpose, name)


def run_tool(*command: str) -> str:
    program = shutil.which(command[0], path=_search_path())
    if program is None:
        raise PoolError(f"This host has no {command[0]}.")
    result = subprocess.run([program, *command[1:]], capture_output=True, text=True)
    if result.returncode:
        raise PoolError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def _search_path() -> str:
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


UNIT = "kuntur.service"
_TEMPLATE = Path(__file__).parents[1] / UNIT
_TEMPLATE_PROGRAM = "/usr/local/bin/kuntur"
_UNIT_FOLDER = Path("/etc/systemd/system")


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
    """Install the unit and start or restart it. Without a `unit`, only say how to start."""
    if unit is None:
        verb = "Restart" if live_status(home) else "Start"
        say(f"{verb} this host's daemons, in the foreground, with: kuntur master")
        return
    write_file(_UNIT_FOLDER / UNIT, unit, 0o644)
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
    if status := read_status(home):
        stop_everything(home, status)
    (_UNIT_FOLDER / UNIT).unlink()
    run_tool("systemctl", "daemon-reload")
