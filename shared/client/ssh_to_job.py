"""Runs OpenSSH's ssh, sftp or scp against a running job, with keys that serve only once."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..config.detected import named_host
from ..errors import KunturError
from ..ipc.packing import pack
from ..job.ids import JobId
from ..protocol.client.jobs import Selection
from ..protocol.client.shell import AwaitRunning
from ..shell.login import Login
from .connection import NoPoolError, RefusedError, share_login
from .schedd import Schedd
from .text import printable

_HOST_ALIAS = "job"
_MAX_ADDRESS = 100  # of a Unix socket
# They come before the user's own options, and so win. No ssh settings of the user's are read.
_SETTINGS = (
    f"HostKeyAlias={_HOST_ALIAS}",
    f"GlobalKnownHostsFile={os.devnull}",
    "StrictHostKeyChecking=yes",
    "PreferredAuthentications=publickey",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "ForwardAgent=no",
    "ExitOnForwardFailure=yes",
    "LogLevel=ERROR",
)


class SshInvocation(NamedTuple):
    """Where to log in, with which program, and what to run there."""

    job: JobId
    node: int | None = None
    program: Sequence[str] = ("ssh",)
    options: Sequence[str] = ()
    command: Sequence[str] = ()  # for scp: its paths, in which any host name stands for the job
    shells: Sequence[str] = ()  # by default the user's own, and then bash


def await_running(schedd: Schedd, request: AwaitRunning, on_wait: Callable[[], None]) -> None:
    """Outlasts a restart of the schedd. `on_wait` is called once, if the job has yet to start."""
    has_waited = False
    while True:
        try:
            for _ in schedd.stream(request):
                if not has_waited:
                    on_wait()
                has_waited = True
            return
        except NoPoolError:
            schedd.info()  # which raises unless it is back soon
        except RefusedError as error:  # it may quote a machine
            raise RefusedError(printable(str(error))) from None
        except KeyboardInterrupt:
            if request.removes:  # the schedd would too, but only after this command has ended
                schedd.act("remove", Selection(jobs=[request.job]), "its wait was interrupted")
            raise


def run_ssh(invocation: SshInvocation) -> int:
    """Returns the program's exit status, which for ssh is that of the command or the shell."""
    program, *own_options = invocation.program
    host, kind = f"job-{invocation.job}", PurePath(program).stem
    ends = {"scp": invocation.command, "sftp": [":".join([host, *invocation.command])]}
    with tempfile.TemporaryDirectory(prefix="kuntur-ssh-") as folder:
        settings = [f"-o{each}" for each in (*_write_keys(Path(folder), invocation), *_SETTINGS)]
        words = [program, "-F", os.devnull, *settings, *own_options, *invocation.options, "--"]
        try:
            # ssh has $SHELL run the ProxyCommand, which is quoted for this one.
            env = os.environ | {"SHELL": "/bin/sh"}
            ssh = subprocess.Popen([*words, *ends.get(kind, [host, *invocation.command])], env=env)
        except OSError as error:
            problem = f"Cannot run {program}: {error.strerror}. It comes with OpenSSH's client."
            raise KunturError(problem) from None
        with _passing_signals_to(ssh):
            status = ssh.wait()
    return status if status >= 0 else 128 - status


def _write_keys(folder: Path, invocation: SshInvocation) -> list[str]:
    """Write the session's files in a private folder, and return the settings that name them."""
    (host_key, public_host_key), (user_key, public_user_key) = _key_pair(), _key_pair()
    shells = invocation.shells or [os.environ.get("SHELL") or "bash", "bash"]
    shells = [each for each in shells if PurePath(each).name not in ("nologin", "false")]
    login = Login(host_key, public_user_key, shells)
    identity, known_hosts, session = folder / "identity", folder / "known_hosts", folder / "session"
    identity.touch(0o600)
    identity.write_bytes(user_key.encode())
    known_hosts.write_bytes(f"{_HOST_ALIAS} {public_host_key}\n".encode())
    session.write_bytes(pack([invocation.job, invocation.node, login, _shared_login(folder)]))
    proxy = [sys.executable, "-P", "-m", f"{__package__}.ssh_proxy", str(session)]
    settings = (
        f'IdentityFile="{identity}"',
        f'UserKnownHostsFile="{known_hosts}"',
        f"ProxyCommand={subprocess.list2cmdline(proxy) if os.name == 'nt' else shlex.join(proxy)}",
    )
    return [setting.replace("%", "%%") for setting in settings]


def _shared_login(folder: Path) -> str:
    """On a laptop, a socket by which the proxy uses this command's login to the submit host."""
    path = str(folder / "schedd")
    if not (host := named_host()) or not hasattr(socket, "AF_UNIX") or len(path) > _MAX_ADDRESS:
        return ""
    share_login(host, path)
    return path


def _key_pair() -> tuple[str, str]:
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return private.decode(), public.decode()


@contextmanager
def _passing_signals_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """Leave it to the program to end, so that it can restore the terminal."""
    numbers = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    earlier = {n: signal.signal(n, lambda number, _: program.send_signal(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
