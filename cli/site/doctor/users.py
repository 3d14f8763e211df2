"""Checks that the accounts that jobs run under can do their part."""

import os
import pwd
import subprocess
import sys
from collections.abc import Iterator

from ....shared.agent import process as agent
from ....shared.config import Config
from ....shared.config.settings import pool as settings
from ...pool.accounts import MACHINE
from ...pool.home import Home
from ..home import SiteHome
from ..installing import slot_users
from ..records import Host
from .findings import Finding, Level

_STRANGER = 65534  # stands for any user who owns nothing here
_PATIENCE_SECONDS = 60


def job_users(home: Home, config: Config) -> Iterator[Finding]:
    assert isinstance(home, SiteHome)
    if MACHINE in Host.read(home).roles:
        wanted = slot_users(config)
        if missing := [name for name in wanted if not _exists(name)]:
            text = f"no account {', '.join(missing)}"
            yield Finding(Level.FAIL, "users", text, "Run: kuntur setup")
        else:
            yield Finding(Level.OK, "users", f"{len(wanted)} slot users")
    yield _interpreter()
    for path, test in (
        (home.config, "-r"),
        (config[settings.RUN], "-x"),
        (config[settings.EXECUTE], "-x"),
    ):
        if _refusal("test", test, str(path)):
            fix = "Let everyone through the folders above it (chmod o+x), then run: kuntur setup"
            yield Finding(Level.FAIL, "users", f"ordinary users cannot reach {path}", fix)


def _interpreter() -> Finding:
    if refusal := _refusal(sys.executable, "-P", "-c", f"import click, {agent.__name__}"):
        return Finding(
            Level.FAIL,
            "users",
            f"ordinary users cannot run Kuntur with {sys.executable}: {refusal}",
            "Install Kuntur and its Python where everyone can read them, such as /opt/kuntur.",
        )
    return Finding(Level.OK, "users", f"everyone can run {sys.executable}")


def _exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def _refusal(*command: str) -> str:
    """Why the command fails for an ordinary user, if it does."""
    try:
        result = subprocess.run(
            command,
            user=_STRANGER,
            group=_STRANGER,
            extra_groups=[],
            cwd="/",
            env={"PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if result.returncode == 0:
        return ""
    return result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
