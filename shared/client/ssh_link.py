"""A laptop's login to a submit host: the user's own ssh, with `kuntur relay` at its far end.

All of a process's connections to one host share one login, which is made again if it is lost.
It ends when the process does, since ssh then finds its input closed.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from ..errors import KunturError
from ..ipc.channels import Multiplexer
from ..ipc.packing import MAX_MESSAGE_BYTES, unpack
from ..protocol.client.relay import MARKER, RELAY_VERSION
from ..system.ssh import SSH_FAILED, SSH_VARIABLE, SshDestination, ssh_command
from ..version import VERSION
from .text import terminal_text

_NOT_FOUND = 127
_MAX_CHATTER_BYTES = 2**20
_LINES_KEPT = 12
_EXIT_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 15

# These go to any login shell, so they hold no quote, backslash, line break or exclamation mark.
_POOL_FOLDER = re.compile(r"[\w./+@~-]*")
# A personal pool links to the installation that runs it, which is seldom on the PATH of ssh.
_START_RELAY = (
    'for k in "${KUNTUR_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/kuntur}/kuntur" kuntur '
    '"$HOME/.local/bin/kuntur"; do '
    f'test -x "$(command -v "$k")" && exec "$k" relay; done; exit {_NOT_FOUND}'
)
# To try again after one of these could lock the account.
_REFUSALS = re.compile("Permission denied|Host key verification failed|Too many authentication")


class LoginError(KunturError):
    """No relay was reached. If the cause `may_pass`, as a network's does, a later try is fine."""

    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


def relay_command(host: str) -> list[str]:
    """`host` is `[user@]host`, or `ssh://[user@]host[:port][/folder of a personal pool]`."""
    address, folder = host, ""
    if host.startswith("ssh://"):
        address, _, folder = host.removeprefix("ssh://").partition("/")
    if not _POOL_FOLDER.fullmatch(folder):
        raise KunturError(f"{host!r}: the pool's folder can have only letters, digits and ./+@~-_")
    script = _START_RELAY
    if folder:
        home = f"$HOME{folder[1:]}" if folder.startswith("~/") else f"/{folder}"
        script = f'export KUNTUR_HOME="{home}"; {script}'
    return ssh_command(SshDestination.parse(address), f"sh -c '{script}'")


class SshLink:
    """One login. `settings` are the host's, and `channels` lead to its schedd."""

    def __init__(self, host: str, said: set[str]) -> None:
        """Log in. `said` has the lines that earlier logins have shown, which are not repeated."""
        self._host = host
        self._said = said
        self._messages: deque[str] = deque(maxlen=_LINES_KEPT)
        words, pipe = relay_command(host), subprocess.PIPE
        try:
            with _without_interrupts():
                self._ssh = subprocess.Popen(words, 0, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise LoginError(
                f"Cannot run {words[0]} to reach {host}: {error.strerror}. "
                f"Install OpenSSH's client, or name it in {SSH_VARIABLE}."
            ) from None
        assert self._ssh.stdin and self._ssh.stdout and self._ssh.stderr
        self._listener = threading.Thread(target=self._listen, args=[self._ssh.stderr], daemon=True)
        self._listener.start()
        try:
            self.settings = self._read_greeting(self._ssh.stdout)
        except BaseException:
            self.close()
            raise
        self.channels = Multiplexer(self._ssh.stdout, self._ssh.stdin)
        threading.Thread(target=self.channels.run, daemon=True).start()

    def close(self) -> None:
        self._ssh.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_EXIT_SECONDS)

    def why_ended(self) -> str:
        self._await_end()
        return self._with_messages(f"The connection to {self._host} was lost.")

    def _read_greeting(self, stream: IO[bytes]) -> dict[str, Any]:
        """Whatever the login shell prints before it is passed over."""
        received = bytearray()

        def receive(limit: int) -> None:
            if len(received) > _MAX_CHATTER_BYTES + MAX_MESSAGE_BYTES:
                raise LoginError(f"The login to {self._host} prints without end.")
            if not (data := stream.read(limit)):
                raise self._failure()
            received.extend(data)

        while (start := received.find(MARKER) + len(MARKER)) < len(MARKER):
            del received[: -len(MARKER)]
            receive(_MAX_CHATTER_BYTES)
        while len(received) < start + 4 + int.from_bytes(received[start : start + 4]):
            receive(_MAX_CHATTER_BYTES)
        try:
            version, release, settings, *_ = unpack(bytes(received[start + 4 :]))
            if version == RELAY_VERSION:
                return dict(settings)
            older = "this computer" if version > RELAY_VERSION else self._host
        except (ValueError, TypeError):
            raise LoginError(
                f"Something on {self._host} prints while Kuntur speaks. Look for a program that "
                "your shell's start-up files leave running."
            ) from None
        raise LoginError(
            f"Kuntur {VERSION} on this computer cannot work with Kuntur {release} on "
            f"{self._host}. Upgrade Kuntur on {older}."
        )

    def _failure(self) -> LoginError:
        status, host = self._await_end(), self._host
        printed = "\n".join(self._messages)
        if status == _NOT_FOUND:
            return LoginError(
                self._with_messages(
                    f"There is no `kuntur` on the PATH that {host} gives to ssh's commands, and no "
                    "personal pool in the usual folder. Run `kuntur up` there, or link the command "
                    "to ~/.local/bin/kuntur. Name a pool in another folder as ssh://HOST/FOLDER."
                )
            )
        if re.search("No such command .?relay", printed):
            return LoginError(
                f"Kuntur on {host} is of an older release than this computer's ({VERSION}), and "
                f"cannot serve it. Upgrade Kuntur on {host}."
            )
        if status == SSH_FAILED or status is None or status < 0:
            problem = self._with_messages(f"Cannot log in to {host} with ssh.")
            return LoginError(problem, may_pass=not _REFUSALS.search(printed))
        return LoginError(self._with_messages(f"Kuntur did not start on {host} (status {status})."))

    def _await_end(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_EXIT_SECONDS)
        self._listener.join(1)  # a ControlPersist master keeps the pipe open
        return self._ssh.returncode

    def _with_messages(self, problem: str) -> str:
        lines = [line for line in list(self._messages) if line not in self._said]
        return "\n  ".join([problem, *lines])

    def _listen(self, stream: IO[bytes]) -> None:
        """Keep ssh's messages for an error. A terminal gets them at once: they may be prompts."""
        with stream:
            while data := stream.readline(4096):
                if line := terminal_text(data).strip():
                    self._messages.append(line)
                    if sys.stderr and sys.stderr.isatty() and line not in self._said:
                        self._said.add(line)
                        print(line, file=sys.stderr)


@contextmanager
def _without_interrupts() -> Iterator[None]:
    """Keep Ctrl-C from a process started meanwhile, so that a command can still clean up."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class HostLogin:
    """A process's link to one host. After each failure, the next login waits longer."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._link: SshLink | None = None
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._pause = self._failed_at = 0.0

    def link(self) -> SshLink:
        with self._lock:
            if self._link is None or self._link.channels.has_ended:
                if self._link:
                    self._link.close()
                time.sleep(max(0, self._failed_at + self._pause - time.monotonic()))
                try:
                    self._link, self._pause = SshLink(self._host, self._said), 0
                except LoginError:
                    self._failed_at = time.monotonic()
                    self._pause = min(2 * self._pause + 0.5, _LONGEST_PAUSE_SECONDS)
                    raise
            return self._link


# By process, since a fork has none of its parent's threads.
_logins: dict[tuple[int, str], HostLogin] = {}


def link_to(host: str) -> SshLink:
    return _logins.setdefault((os.getpid(), host), HostLogin(host)).link()
