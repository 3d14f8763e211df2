"""The command line that runs a command on another host through the user's own ssh."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from ..errors import KunturError

SSH_VARIABLE = "KUNTUR_SSH"
SSH_FAILED = 255  # ssh's exit status for a failure of its own

# Neither name starts with a dash, which ssh would take for an option, and neither holds anything
# that a shell acts on, since ssh puts them into a ProxyCommand.
_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.@+\\-]*)@)?"
    r"(?:(?P<host>\w[\w.+-]*)|\[(?P<address>[0-9a-fA-F:][\w:.%]*)\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
# These undo what ~/.ssh/config may say for logins at a terminal, and notice a dead network.
_OPENSSH_SETTINGS = (
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ServerAliveInterval=15",
)


class SshDestination(NamedTuple):
    """Where ssh logs in. What is left empty comes from the user's ssh settings."""

    host: str
    user: str = ""
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "SshDestination":
        """Read `[user@]host[:port]`, which may start with `ssh://`. IPv6 goes in brackets."""
        found = _DESTINATION.fullmatch(text.strip().removeprefix("ssh://").removesuffix("/"))
        if not found or not 0 < int(found["port"] or 22) < 2**16:
            raise KunturError(f"{text!r} is no host. Write [user@]host or ssh://user@host:port.")
        port = int(found["port"]) if found["port"] else None
        return cls(found["host"] or found["address"], found["user"] or "", port)

    def __str__(self) -> str:
        """The form that `parse` reads."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}{'@' * bool(self.user)}{host}{f':{self.port}' if self.port else ''}"


def ssh_command(
    destination: SshDestination, script: str, settings: Sequence[str] = ()
) -> list[str]:
    """The words that have the user's login shell on `destination` run `script`, with no terminal.

    `settings`, such as `BatchMode=yes`, go only to a program called `ssh`, since another may not
    know OpenSSH's options. Those in KUNTUR_SSH come first, and so win.
    """
    words = _program()
    if PurePath(words[0]).stem.lower() == "ssh":
        words += [f"-o{setting}" for setting in (*settings, *_OPENSSH_SETTINGS)]
    if destination.port:
        words += ["-p", str(destination.port)]
    login = f"{destination.user}@{destination.host}" if destination.user else destination.host
    return [*words, login, script]


def _program() -> list[str]:
    text = os.environ.get(SSH_VARIABLE, "")
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.sep == "\\":
        words.escape = ""  # on Windows a backslash is part of a path
    try:
        program, *options = list(words) or ["ssh"]
    except ValueError as error:
        raise KunturError(f"{SSH_VARIABLE} is no command line: {error}: {text}") from None
    return [os.path.expanduser(program), *options]
