"""What every host of a shared pool needs: its configuration, folders and Unix accounts."""

import os
import pwd
import shutil
import subprocess

from ...shared.config import Config
from ...shared.config.settings import site as site_settings
from ...shared.config.settings.startd import NUM_CPUS
from ...shared.daemon.folders import secure_folders
from ..pool.accounts import MACHINE, check_name
from ..pool.home import PoolError, write_whole
from ..pool.setup import make_folders
from .home import Say, SiteHome, readable_by_all
from .records import Host

SLOT_USER_PREFIX = "kuntur-slot"
_HEADING = "# `kuntur setup` rewrites this file. Put your own settings in files in config.d.\n"


def install_host(home: SiteHome, host: Host, say: Say) -> None:
    if home.config.exists() and not home.config.read_bytes().startswith(_HEADING.encode()):
        raise PoolError(
            f"{home.config} is not the file that `kuntur setup` writes. "
            f"Move it into {home.local_configs}."
        )
    write_whole(home.config, config_text(home, host), 0o644)
    config = home.load_config()
    for warning in config.warnings:
        say(f"Warning: {warning}")
    prepare_host(config, host)


def prepare_host(config: Config, host: Host) -> None:
    """What follows from the configuration, and so is done again at each start."""
    with readable_by_all():  # for the folders above them
        make_folders(config)
    secure_folders(config)
    if MACHINE in host.roles:
        for name in slot_users(config):
            add_user(name, "Runs Kuntur's jobs")


def config_text(home: SiteHome, host: Host) -> str:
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
        "LOCAL_CONFIG_DIR": str(home.local_configs),
    }
    return _HEADING + "".join(f"{name} = {value}\n" for name, value in values.items())


def slot_users(config: Config) -> list[str]:
    count = config[site_settings.NUM_SLOT_USERS]
    count = config[NUM_CPUS] if count is None else count
    return [f"{SLOT_USER_PREFIX}{number}" for number in range(1, count + 1)]


def add_user(name: str, purpose: str) -> None:
    """A system account with a group of its own, no home and no login, unless it exists."""
    try:
        pwd.getpwnam(name)
    except KeyError:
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
