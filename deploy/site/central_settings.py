"""Publishes the central settings on the manager, and adopts them on a host. Both check them first.

A host keeps its last good copy in a file, which every daemon and command there reads.
"""

import asyncio
import json
from collections.abc import Collection
from functools import partial

from ...shared.brokers.keys import MasterKeys
from ...shared.config import Config, ConfigError, config_from_text, load_config
from ...shared.config.settings import pool, starter
from ...shared.errors import KunturError
from ..brokers.accounts import MACHINE
from ..brokers.redis import redis_session
from ..home import PoolError, Say, SiteHome, write_file
from .central_files import (
    CentralFile,
    files_for,
    read_central_files,
    read_published,
    store_settings,
    write_published,
)
from .host import config_text, prepare_host
from .records import HostRecord, Roster

_NONE = "[]"
_FETCH_SECONDS = 5
# They say which host this is, and where the state of its running daemons lies.
_OF_ONE_HOST = {
    setting.name
    for setting in (
        *(pool.FULL_HOSTNAME, pool.SCHEDD_NAME, starter.SHARED_POOL),
        *(pool.LOCAL_DIR, pool.RUN, pool.SPOOL, pool.LOCAL_CONFIG_DIR, pool.CENTRAL_CONFIG_FILE),
    )
}


def publish(home: SiteHome, names: Collection[str] | None, say: Say) -> None:
    """Give pool.d to the named hosts. None names all, and those that join later."""
    with home.changing(say):
        roster = Roster.read(home)
        hosts = roster.hosts(HostRecord.read(home))
        files = _checked_files(home, hosts, say)

        async def store() -> None:
            chosen = [host for host in hosts if names is None or host.name in names]
            async with redis_session(roster.brokers.redis, str(home.trusted)) as redis:
                await store_settings(redis, chosen, files, replace=True)

        asyncio.run(store())
        if names is None:
            write_published(home, files)


def set_up_central_settings(home: SiteHome, manager: HostRecord, is_new: bool, say: Say) -> None:
    """Put pool.d in force on a new manager, and what was published on a restored one.

    Neither has a copy, and its Redis has none to give, so it would start without its policy.
    """
    if is_new and (files := _checked_files(home, [manager], say)):
        write_published(home, files)
    if not home.central_copy.exists() and (own := files_for(manager, read_published(home))):
        _adopt(home, manager, json.dumps(own))


def _checked_files(home: SiteHome, hosts: list[HostRecord], say: Say) -> list[CentralFile]:
    """The files of pool.d. The first of the hosts is the manager."""
    files = read_central_files(home.central_configs, hosts[0].name)
    for warning in check_central_files(home, hosts, files):
        say(f"Warning: {warning}")
    return files


def has_unpublished(home: SiteHome) -> bool:
    """Whether pool.d has changed since it was last published to all hosts."""
    try:
        files = read_central_files(home.central_configs, HostRecord.read(home).name)
        return files != read_published(home)
    except KunturError:
        return True


def check_central_files(
    home: SiteHome, hosts: list[HostRecord], files: list[CentralFile]
) -> list[str]:
    """Raise for a mistake that shows without the hosts' own files. Returns warnings."""
    from ..config_check import check_config

    cases = {tuple(files_for(host, files)): host for host in hosts}
    warnings = []
    for folder in dict.fromkeys(f.folder for f in files if not any(map(f.is_for, hosts))):
        if "/" in folder:
            warnings.append(f"{home.central_configs / folder} matches no host of the pool yet")
        cases[tuple((f.name, f.text) for f in files if f.folder in ("", folder))] = hosts[0]
    for central, host in cases.items():
        root = config_text(home, host) + (
            f"CONFIG_ROOT = {home.config.parent}\n"
            "LOCAL_CONFIG_DIR =\nREQUIRE_LOCAL_CONFIG_FILE = false\n"
        )
        config = check_config(partial(_load_text, root, central))
        names = dict(central)
        for each in config.table:
            is_central = each.location and each.location.file in names
            if is_central and each.name.rpartition(".")[2].upper() in _OF_ONE_HOST:
                problem = f"{each.name} cannot be set centrally; set it on the host itself"
                raise ConfigError(problem, each.location)
        warnings += [text for text in config.warnings if text.startswith(tuple(names))]
    return list(dict.fromkeys(warnings))


def _load_text(root: str, central: tuple[tuple[str, str], ...], subsystem: str) -> Config:
    return config_from_text(root, subsystem=subsystem, central=central)


def stored_copy(home: SiteHome) -> str:
    try:
        return home.central_copy.read_text(errors="replace")
    except FileNotFoundError:
        return _NONE


async def fetch(home: SiteHome, host: HostRecord) -> str | None:
    """What the manager has published for this host, if anything. Raises PoolError."""
    credentials = host.credentials(home)
    try:
        async with (
            asyncio.timeout(_FETCH_SECONDS),
            redis_session(credentials.collector, credentials.authority) as redis,
        ):
            text = await redis.get(MasterKeys(host.name).settings)
    except TimeoutError:
        raise PoolError(f"{host.manager} does not answer") from None
    return None if text is None else str(text)


def refresh(home: SiteHome, say: Say) -> None:
    """Adopt what the manager has published, if it can be reached. Raises if that is refused."""
    host = HostRecord.read(home)
    with home.changing(say):
        try:
            text = asyncio.run(fetch(home, host))
        except PoolError as error:
            say(f"Warning: this host goes on with its last copy of the central settings. {error}")
            return
        if text not in (None, stored_copy(home)):
            _adopt(home, host, str(text))


def _adopt(home: SiteHome, host: HostRecord, text: str) -> None:
    try:
        _try_out(home, host, json.loads(text))
    except (KunturError, OSError) as error:
        kept = "keeps its earlier" if home.central_copy.exists() else "has taken none of the"
        raise PoolError(f"{error}\nThis host {kept} central settings.") from None
    if text == _NONE:
        home.central_copy.unlink()
    else:
        write_file(home.central_copy, text, 0o644)


def _try_out(home: SiteHome, host: HostRecord, central: list[tuple[str, str]]) -> None:
    """Do what could fail at the next start, so that no central file keeps this host down."""
    from ...worker.startd.resources.machine import ExecuteMachine
    from ..config_check import check_config

    def load(subsystem: str) -> Config:
        environ = home.environment()
        return load_config(home.config, subsystem=subsystem, environ=environ, central=central)

    config = check_config(load)
    if config[pool.CENTRAL_CONFIG_FILE] != home.central_copy:
        raise PoolError("This host's upgrade is not finished. Run there: kuntur setup")
    prepare_host(config, host)
    if MACHINE in host.roles:
        ExecuteMachine(host.name, load("STARTD"))
