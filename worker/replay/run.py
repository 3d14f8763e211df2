"""Runs a prepared job in the foreground, or writes a script that does."""

import os
import resource
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...shared.agent.types import Launch
from ...shared.errors import KunturError
from .prepare import OWN_FOLDER

SCRIPT = f"{OWN_FOLDER}/run"

_SIGNAL_BASE = 128
# The shell's flag for each limit, and its unit in bytes.
_ULIMITS = {resource.RLIMIT_STACK: ("s", 1024), resource.RLIMIT_CORE: ("c", 512)}


def run_job(launch: Launch) -> int:
    for kind, size in _limits(launch):
        resource.setrlimit(kind, (size, resource.getrlimit(kind)[1]))
    try:
        with open(launch.stdin, "rb") as stdin:
            return run(launch.argv, launch.cwd, launch.env, stdin.fileno())
    except (OSError, ValueError) as error:
        raise KunturError(f"The job cannot start: {error}") from None


def run(argv: Sequence[str], folder: str, env: Mapping[str, str], stdin: int | None = None) -> int:
    """Run a program and return its status as a shell gives it. Ctrl-C is left to the program."""
    with subprocess.Popen(argv, cwd=folder, env=env, stdin=stdin) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        status = process.wait()
    return status if status >= 0 else _SIGNAL_BASE - status


def write_script(launch: Launch) -> str:
    """Write the script and return its path. It exports variables, as command lines are public."""
    lines = [
        "#!/bin/sh",
        "# Runs the job. Arguments name a program to run it with, such as: strace -f",
        '[ "$1" = --bare ] || exec /usr/bin/env -i /bin/sh "$0" --bare "$@"',
        "shift",
        f"cd {shlex.quote(launch.cwd)} || exit",
        "unset PWD OLDPWD",
    ]
    for kind, size in _limits(launch):
        flag, unit = _ULIMITS[kind]
        lines.append(f"ulimit -S -{flag} {size // unit if size >= 0 else 'unlimited'}")
    odd = []
    for name, value in sorted(launch.env.items()):
        if name.isascii() and name.isidentifier():
            lines.append(f"export {name}={shlex.quote(value)}")
        else:
            odd.append(f"{name}={value}")
    # Without nice, env would take a program with = in its path for one more variable.
    setting = f"{shlex.join(['/usr/bin/env', '--', *odd, '/usr/bin/nice', '-n0'])} " if odd else ""
    lines.append(f'exec {setting}"$@" {shlex.join(launch.argv)} < {shlex.quote(launch.stdin)}')
    script = Path(launch.cwd, SCRIPT)
    script.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
    script.chmod(0o700)
    return str(script)


def _limits(launch: Launch) -> Iterator[tuple[int, int]]:
    for kind, size in zip(_ULIMITS, (launch.stack_bytes, launch.core_bytes), strict=True):
        hard = resource.getrlimit(kind)[1]
        if size is not None:
            yield kind, hard if size < 0 or 0 <= hard < size else size
