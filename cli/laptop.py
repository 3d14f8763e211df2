"""What commands need in order to work on another submit host, or to say that they cannot."""

import os
import shlex
import sys
from collections.abc import Sequence

import click

from ..shared.config import Config, load_config
from ..shared.config.detected import HOST_VARIABLE, named_host
from ..shared.config.settings import pool as settings
from ..shared.errors import KunturError
from .options import option


def pool_config(subsystem: str = "TOOL") -> Config:
    """`client_config`, for a command that would otherwise not load the client library."""
    if not named_host():
        return load_config(subsystem=subsystem)
    from ..shared.client import client_config

    return client_config(subsystem)


def _use_host(_context: click.Context, _option: click.Parameter, host: str | None) -> None:
    if host is not None and not host.strip():
        raise click.UsageError("-remote needs a host")
    if host and (named_host() or not _is_own_schedd(host)):
        os.environ[HOST_VARIABLE] = host


def _is_own_schedd(name: str) -> bool:
    if is_laptop():
        return False
    config = load_config()
    own = config[settings.SCHEDD_NAME].lower()
    return name.lower() in (own, own.partition(".")[0]) and config[settings.RUN].exists()


remote_option = option(
    "-remote",
    "-r",
    shortest="-r",
    metavar="[USER@]HOST",
    expose_value=False,
    callback=_use_host,
    help="Work on this submit host through ssh, as if KUNTUR_HOST named it.",
)


def is_laptop() -> bool:
    """Whether commands are meant for another host, or this one can have no pool."""
    try:
        import pwd  # noqa: F401
    except ImportError:
        return True
    return bool(named_host()) or sys.platform != "linux"


def refuse_on_a_laptop(program: str, arguments: Sequence[str] = ()) -> None:
    if not is_laptop():
        return
    if not (host := named_host()):
        raise KunturError(f"`{program}` works only on Linux. Log in to the pool's host for it.")
    from ..shared.system.ssh import SshDestination

    where = SshDestination.parse(host.removeprefix("ssh://").partition("/")[0])
    login = f"ssh://{where}" if where.port else str(where)
    raise KunturError(
        f"`{program}` works only on the computer where it runs, but {HOST_VARIABLE} names {host}. "
        f"Nothing was done.\nFor that host:      ssh -t {login} {program} {shlex.join(arguments)}\n"
        f"For this computer:  {HOST_VARIABLE}= {program} {shlex.join(arguments)}"
    )


def stand_in(program: str) -> click.Command:
    """A command that refuses, in the place of one whose module may not even load here."""

    @click.command(context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def command(arguments: Sequence[str]) -> None:
        """Not for a laptop: log in to the pool's host for this."""
        refuse_on_a_laptop(program, arguments)

    return command
