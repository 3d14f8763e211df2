"""The side of the submit host that sends its jobs elsewhere."""

import asyncio
import re

import msgspec

from ...scheduler.flock import admissions_folder, pool_name
from ...shared.config import Config
from ...shared.job.guests import guest_name
from ..pool import lifecycle
from ..pool.home import Home, PoolError, write_private
from ..pool.status import read_status
from ..site.joining import redeem
from ..site.tokens import Token

_POOL_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,199}")


def join(home: Home, config: Config, pool: str, token: Token) -> None:
    if guest_name(token.name) is None:
        raise PoolError("This token adds a host to a pool. It is for: kuntur join TOKEN")
    folder = admissions_folder(config)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    grant = asyncio.run(redeem(token))
    if len(grant.credentials) != 1:
        raise PoolError("The other pool's answer is not that of `kuntur flock admit`.")
    [credentials] = grant.credentials.values()
    authority = folder / f"{pool}.pem"
    if token.authority:
        write_private(authority, token.authority)
    credentials = msgspec.structs.replace(credentials, authority=str(authority))
    write_private(folder / f"{pool}.json", msgspec.json.encode(credentials).decode())
    _tell_daemons(home)


def leave(home: Home, config: Config, pool: str) -> None:
    if pool not in joined_pools(config):
        raise PoolError(f"This host has not joined a pool named {pool}. See: kuntur flock list")
    for suffix in ("json", "pem"):
        (admissions_folder(config) / f"{pool}.{suffix}").unlink(missing_ok=True)
    _tell_daemons(home)


def joined_pools(config: Config) -> list[str]:
    return sorted(path.stem for path in admissions_folder(config).glob("*.json"))


def checked_pool_name(typed: str) -> str:
    if not _POOL_NAME.fullmatch(name := pool_name(typed)):
        raise PoolError(
            f"{typed!r} cannot name a pool. Use at most 200 letters, digits and characters of `_.-`"
        )
    return name


def _tell_daemons(home: Home) -> None:
    status = read_status(home)
    if status and status.master.is_alive:
        lifecycle.reconfig(home, status)
