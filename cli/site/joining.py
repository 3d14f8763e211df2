"""A host's side of enrolment."""

import asyncio
import shutil
import tempfile
import time

from redis.exceptions import AuthenticationError

from ...shared.job.guests import guest_name
from ..pool.accounts import check_name, write_credentials
from ..pool.home import ADMIN, PoolError, write_whole
from .home import Say, SiteHome
from .installing import install_host
from .provision.redis import redis_session
from .records import Host
from .tokens import Grant, Token, grant_key


def join(home: SiteHome, token: Token, say: Say) -> Host:
    if home.roster.exists():
        raise PoolError("This host is a central manager, and cannot join another pool.")
    if guest_name(token.name) is not None:
        raise PoolError("This token is for flocking. Run: kuntur flock join POOL TOKEN")
    grant = asyncio.run(redeem(token))
    for account in grant.credentials:
        check_name(account, "An account's name")
    home.create()
    with home.turn(say):
        write_whole(home.trusted, token.authority, 0o644)
        shutil.rmtree(home.credentials(ADMIN).parent, ignore_errors=True)
        write_credentials(home, grant.credentials)
        grant.host.write(home)
        try:
            install_host(home, grant.host, say)
        except PoolError as error:
            raise PoolError(f"{error}\nThe host has joined. To finish, run: kuntur setup") from None
    return grant.host


async def redeem(token: Token) -> Grant:
    """Take the grant, which no one can do again, from a Redis that the token's authority signed."""
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as authority:
        authority.write(token.authority)
        authority.flush()
        try:
            async with redis_session(token.redis, authority.name) as redis:
                sealed = await redis.getdel(grant_key(token.name))
        except PoolError as error:
            if not isinstance(error.__cause__, AuthenticationError):
                raise PoolError(f"{error}\nThe token is not used up.") from None
            sealed = None
    if sealed is None:
        fate = "has expired" if time.time() >= token.expires else "has been used, or was withdrawn"
        guest = guest_name(token.name)
        again = f"flock admit {guest}" if guest else f"token {token.name}"
        raise PoolError(f"This token {fate}. For another, run on the manager: kuntur {again}")
    return token.unseal(str(sealed))
