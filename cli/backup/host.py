"""Where this submit host keeps its state, whether its pool is personal or shared, up or down."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from ...shared.brokers.addresses import NEGOTIATOR_ACCOUNT, submit_account
from ...shared.brokers.credentials import Credentials
from ...shared.client.requests import SOCKET_NAME
from ...shared.config import Config, load_config, pool_home
from ...shared.config.settings import pool as settings
from ...shared.local import sockets
from ..pool.choices import Choices
from ..pool.home import Home, locked
from ..pool.hosting import Hosting
from ..pool.lifecycle import Say
from ..pool.redis_repair import repair
from ..pool.setup import prepare
from ..pool.shared_home import require_no_other_host
from ..pool.status import read_status
from ..site.home import BROKER_USER, SiteHome
from ..site.own_brokers import programs_for
from ..site.records import Roster
from .archive import BackupError
from .lone_redis import lone_redis


class Host(NamedTuple):
    spool: Path
    submit: Credentials
    negotiator: Credentials | None  # only a central manager has them
    how_to_stop: str  # empty if its daemons are not running


def this_host(say: Say, *, create: bool) -> AbstractContextManager[Host]:
    """With `create`, a personal pool that does not exist yet is set up."""
    config = load_config()
    home = Home(pool_home())
    is_home = config[settings.LOCAL_DIR].resolve() == home.path.resolve()
    if is_home and home.choices.exists():
        return _personal(home, say)
    if not is_home or home.credentials(submit_account(config[settings.SCHEDD_NAME])).exists():
        return _shared(SiteHome(config[settings.LOCAL_DIR]), config, say)
    if not create:
        raise BackupError(f"There is no pool in {home.path}.")
    home.create()
    return _personal(home, say)


@contextmanager
def _personal(home: Home, say: Say) -> Iterator[Host]:
    home.check_owner()
    with locked(home.lock, lambda: say("Waiting for another command to finish with the pool...")):
        require_no_other_host(home, say)
        if _has_processes(home):
            yield _from_credentials(home, home.load_config(), "kuntur down")
        else:
            plan, config = prepare(home, Choices.read(home), Choices(), say)
            _repair(home, say)
            with lone_redis(plan.programs.redis.server, home.redis) as url:
                yield _with_every_right(config, url)


@contextmanager
def _shared(home: SiteHome, config: Config, say: Say) -> Iterator[Host]:
    """A manager's own Redis stops with its daemons; any other goes on."""
    if _has_processes(home) or _schedd_listens(config):
        yield _from_credentials(home, config, "systemctl stop kuntur")
    elif home.roster.exists() and (brokers := Roster.read(home).brokers).own_redis:
        program = programs_for(home, brokers, say).redis.server
        Hosting(BROKER_USER).prepare(home.redis)
        home.master_lock.touch(0o600)
        with locked(home.master_lock, _refuse_starting):
            _repair(home, say)
            with lone_redis(program, home.redis) as url:
                yield _with_every_right(config, url)
    else:
        yield _from_credentials(home, config, "")


def _repair(home: Home, say: Say) -> None:
    if done := repair(home.redis):
        say(done)


def _refuse_starting() -> None:
    raise BackupError("The pool is starting, or another backup or restore is under way.")


def _with_every_right(config: Config, url: str) -> Host:
    credentials = Credentials(config[settings.SCHEDD_NAME], "", url, url)
    return Host(config[settings.SPOOL], credentials, credentials, "")


def _from_credentials(home: Home, config: Config, how_to_stop: str) -> Host:
    submit = home.credentials(submit_account(config[settings.SCHEDD_NAME]))
    if not submit.exists():
        raise BackupError(f"This is no submit host, so it has no queue: there is no {submit}")
    negotiator = home.credentials(NEGOTIATOR_ACCOUNT)
    return Host(
        config[settings.SPOOL],
        Credentials.read(submit),
        Credentials.read(negotiator) if negotiator.exists() else None,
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
