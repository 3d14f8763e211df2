"""The options of a source over ssh, as they are stored, and the command line of its logins."""

import os
import re
import secrets
import shlex
import shutil
import sys
from typing import Self

import msgspec

from ....shared.system.ssh import SSH_VARIABLE, SshDestination, ssh_command
from ...home import PoolError

_SETTINGS = (
    "BatchMode=yes",  # no one is there to type a password
    "ConnectTimeout=15",
    "ControlMaster=no",  # it may use the user's shared connection, but leaves none behind
    "ForwardAgent=no",
    "ForwardX11=no",
)
_LOADER = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_IS_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 11))"
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(11, 20)), "python")


class SshLogin(msgspec.Struct, frozen=True):
    """How the user ran ssh when they added the source. The daemon has another environment."""

    words: list[str]  # up to the remote command
    folder: str
    agent: str  # its socket

    @classmethod
    def here(cls, destination: SshDestination) -> Self:
        program, *words, _ = ssh_command(destination, "", _SETTINGS)
        if (path := shutil.which(program)) is None:
            raise PoolError(f"There is no program {program}. Install it, or set {SSH_VARIABLE}.")
        agent = os.environ.get("SSH_AUTH_SOCK", "")
        return cls([os.path.abspath(path), *words], os.getcwd(), agent)


class SshOptions(msgspec.Struct, frozen=True):
    """A host to borrow, and its worker's settings."""

    host: str
    login: SshLogin
    python: str = ""
    scratch: str = ""
    settings: str = ""
    # Names the worker's folder on the host, which other pools and sources may use too.
    worker_id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))

    def command(self) -> list[str]:
        """Runs the program that follows its length on standard input, in the host's best Python."""
        ours = f"python3.{sys.version_info.minor}"  # for which nothing need be fetched
        names = [re.sub("^~/", "./", self.python)] if self.python else [ours, *_PYTHONS]
        found = f"$({shlex.quote(names[0] if self.python else 'python3')} -V 2>&1)"
        script = (
            f"for p in {shlex.join(dict.fromkeys(names))}; do "
            f'"$p" -I -c "{_IS_NEW_ENOUGH}" </dev/null 2>/dev/null && exec "$p" -I -c "{_LOADER}"; '
            f'done; echo "it has no Python 3.11 or later ({found}). '
            'Install one there, and name it with --python." >&2; exit 1'
        )
        # The user's login shell may be csh or fish.
        return [*self.login.words, f"/bin/sh -c {shlex.quote(script)}"]


def source_name(destination: SshDestination) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", destination.host).strip("_.-")[:100] or "host"
