"""Where this submit host keeps its state, whether its pool is personal or shared, up or down."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...shared.brokers.addresses import submit_account
from ...shared.brokers.credentials import Credentials
from ...shared.client.requests import SOCKET_NAME
from ...shared.config import Config, load_config, pool_home
from ...shared.config.settings import pool as settings
from ...shared.local import sockets
from ..pool.choices import Choices
from ..pool.home import ADMIN, Home, locked
from ..pool.lifecycle import Say
from ..pool.setup import prepare
from ..pool.status import read_status
from .archive import BackupError
from .lone_redis import lone_redis

_STOP_SHARED = "systemctl stop kuntur"


class Host(NamedTuple):
    spool: Path
    submit: Credentials
    admin: Credentials | None  # only a central manager has them
    how_to_stop: str  # empty if its schedd is not running


@contextmanager
def this_host(say: Say, *, create: bool) -> Iterator[Host]:
    """With `create`, a personal pool that does not exist yet is set up."""
    home, config = Home(pool_home()), load_config()
    has_account = _account(config, submit_account(config[settings.SCHEDD_NAME])).exists()
    is_home = config[settings.LOCAL_DIR].resolve() == home.path.resolve()
    if not is_home or (has_account and not home.choices.exists()):
        yield _from_credentials(config, _STOP_SHARED if _schedd_listens(config) else "")
        return
    if not (create or home.choices.exists()):
        raise BackupError(f"There is no pool in {home.path}.")
    home.create()
    with locked(home.lock, lambda: say("Waiting for another command to finish with the pool...")):
        if _has_processes(home):
            yield _from_credentials(home.load_config(), "kuntur down")
            return
        plan, config = prepare(home, Choices.read(home), Choices(), say)
        with lone_redis(plan.programs.redis.server, home.redis) as url:
            everything = Credentials(config[settings.SCHEDD_NAME], "", url, url)
            yield Host(config[settings.SPOOL], everything, everything, "")


def _account(config: Config, account: str) -> Path:
    return Home(config[settings.LOCAL_DIR]).credentials(account)


def _from_credentials(config: Config, how_to_stop: str) -> Host:
    submit = Credentials.read(_account(config, submit_account(config[settings.SCHEDD_NAME])))
    admin = _account(config, ADMIN)
    return Host(
        config[settings.SPOOL],
        submit,
        Credentials.read(admin) if admin.exists() else None,
        how_to_stop,
    )


def _has_processes(home: Home) -> bool:
    status = read_status(home)
    known = [status.master, *(entry.process for entry in status.entries)] if status else []
    return any(process and process.is_alive for process in known)


def _schedd_listens(config: Config) -> bool:
    try:
        sockets.connect(config[settings.RUN] / SOCKET_NAME).close()
    except OSError:
        return False
    return True
