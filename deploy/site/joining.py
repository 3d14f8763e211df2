"""`kuntur join`: makes this host a member of a shared pool. It is safe to repeat."""

import asyncio
import shutil

from redis.exceptions import AuthenticationError

from ...shared.brokers.credentials import BrokerUrl, Credentials
from ...shared.errors import KunturError
from ...shared.job.flocking import guest_name
from ..brokers.accounts import check_name, write_credentials
from ..brokers.redis import redis_session
from ..home import PoolError, Say, SiteHome, write_file
from .central_settings import refresh
from .enrolment import JoinGrant, JoinToken, redeem
from .host import install_host
from .records import HostRecord
from .setup import own_name
from .shared_tokens import enrol


def join_pool(
    home: SiteHome, token: JoinToken, name: str | None, say: Say
) -> tuple[HostRecord, bool]:
    """Return the host's record, and whether it is new. `name` is for a token for many hosts."""
    if home.roster.exists():
        raise PoolError("This host is a central manager, and cannot join another pool.")
    if guest_name(token.name) is not None:
        raise PoolError("This token is for flocking. Run: kuntur flock join POOL TOKEN")
    if not token.is_shared and name not in (None, token.name):
        raise PoolError(f"This token is for {token.name} alone, so it takes no --name.")
    name = (name or own_name()) if token.is_shared else token.name
    check_name(name, "This host's name")
    if host := _membership(home, token, name):
        with home.changing(say):
            install_host(home, host, say)
        return host, False
    grant = None if token.is_shared else asyncio.run(redeem(token))
    home.create()
    with home.changing(say):
        if grant is None and (host := _membership(home, token, name)):
            return host, False  # another `kuntur join` held the lock
        grant = grant or enrol(home, token, name)
        _install(home, token, grant, say)
    return grant.host, True


def take_first_settings(home: SiteHome, say: Say) -> None:
    """Raise if a host that has no central settings yet refuses them: it would lack the policy."""
    if not home.central_copy.exists():
        try:
            refresh(home, say)
        except PoolError as error:
            advice = "It has joined, but is not started. Mend that, and run `kuntur join` again."
            raise PoolError(f"{error} {advice}") from None


def _membership(home: SiteHome, token: JoinToken, name: str) -> HostRecord | None:
    """This host's record, if it is in the token's pool under that name, with accounts that work."""
    if not (home.host.exists() and home.trusted.exists()):
        return None
    host = HostRecord.read(home)
    if host.name != name or home.trusted.read_text() != token.authority:
        return None
    try:
        credentials = host.credentials(home)
    except KunturError:
        return None
    if BrokerUrl.parse(credentials.collector).servers != BrokerUrl.parse(token.redis).servers:
        return None  # the brokers have moved
    return host if asyncio.run(_can_log_in(credentials)) else None


async def _can_log_in(credentials: Credentials) -> bool:
    async with redis_session(credentials.collector, credentials.authority) as redis:
        try:
            return bool(await redis.ping())
        except AuthenticationError:
            return False


def _install(home: SiteHome, token: JoinToken, grant: JoinGrant, say: Say) -> None:
    for account in grant.credentials:
        check_name(account, "An account's name")
    write_file(home.trusted, token.authority, 0o644)
    shutil.rmtree(home.credentials_folder, ignore_errors=True)
    write_credentials(home, grant.credentials)
    grant.host.write(home)
    home.join_secret.unlink(missing_ok=True)
    home.central_copy.unlink(missing_ok=True)  # it may be another host's, or another pool's
    try:
        install_host(home, grant.host, say)
    except PoolError as error:
        raise PoolError(f"{error}\nThe host has joined. To finish, run: kuntur setup") from None
