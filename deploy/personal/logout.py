"""Keeps a personal pool alive when its user logs out of a host that runs systemd.

At a logout, logind kills the session's processes if `KillUserProcesses` says so. At a user's last
logout it also stops their service manager with all that runs under it, unless the user lingers.
"""

import pwd
import re
import secrets
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...shared.system.own_cgroup import folders_of, limits_of

_TIMEOUT_SECONDS = 10
_LINGERING = Path("/var/lib/systemd/linger")
_USER_UNIT = re.compile(r"(.*/user-(\d+)\.slice)/(session-[^/]+\.scope|user@\d+\.service)(?:/|$)")


class LoginSession(NamedTuple):
    """Where a process is among the units that logind makes for a user."""

    user: str
    in_session: bool  # otherwise it is under the user's service manager
    lingers: bool
    kills_sessions: bool
    # False inside a service, or under resource limits that someone has chosen for it.
    may_move: bool

    @property
    def ends_at_logout(self) -> bool:
        return self.kills_sessions if self.in_session else not self.lingers

    @property
    def should_move(self) -> bool:
        """Whether a scope under the user's service manager would do at least as well."""
        return self.may_move and (self.lingers or self.ends_at_logout)

    @property
    def advice(self) -> str:
        if self.in_session:
            return f"Ask root to add {self.user} to KillExcludeUsers in /etc/systemd/logind.conf."
        return f"To keep it running, run (or ask root to): loginctl enable-linger {self.user}"


def login_of(process: int | str = "self") -> LoginSession | None:
    """The login that a process belongs to. None in a container or a batch job, for example."""
    folders = folders_of(process)
    own = folders.get("name=systemd") or folders.get("")
    if own is None or not (unit := _USER_UNIT.match(str(own))):
        return None
    try:
        user = pwd.getpwuid(int(unit[2])).pw_name
    except KeyError:
        return None
    lines = (
        line.partition("=") for line in (_output_of("loginctl", "show-user") or "").splitlines()
    )
    return LoginSession(
        user,
        in_session=unit[3].startswith("session"),
        lingers=(_LINGERING / user).exists(),
        kills_sessions=kills_sessions(user, {name: value for name, _, value in lines}),
        may_move=own.suffix == ".scope" and limits_of([own]) == limits_of([Path(unit[1])]),
    )


def kills_sessions(user: str, logind: Mapping[str, str]) -> bool:
    if user in logind.get("KillExcludeUsers", "root").split():
        return False
    if only := logind.get("KillOnlyUsers"):
        return user in only.split()
    return logind.get("KillUserProcesses") == "yes"


def scope_prefix() -> list[str]:
    """Words before a command that run it, under the same pid, in a delegated scope of its own.

    There are none if the command is better off where it is, or if systemd will not do it.
    """
    login = login_of()
    if login and login.should_move and _output_of(*_new_scope(), "true") is not None:
        return _new_scope()
    return []


def _new_scope() -> list[str]:
    # systemd 252 does not mark a user's scope as delegated, so the startd goes by this name.
    unit = f"--unit=kuntur-{secrets.token_hex(4)}"
    options = ["--quiet", "--collect", "--property=Delegate=yes", "--description=Kuntur pool"]
    return ["systemd-run", "--user", "--scope", unit, *options, "--"]


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
