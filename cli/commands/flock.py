"""kuntur flock: sets up flocking between two pools, on either side."""

import asyncio

import click

from ...deploy import flocking
from ...deploy.brokers.accounts import SUBMIT, check_name
from ...deploy.flocking import guests_of, open_enrolment
from ...deploy.home import Home, PoolError, file_errors_explained, this_home
from ...deploy.master.control import no_pool
from ...deploy.site.enrolment import JoinToken
from ...scheduler.flock import pool_name
from ...shared.config import Config
from ...shared.config.settings import pool as pool_settings
from ...shared.config.settings.schedd import FLOCK_TO
from ...shared.job.flocking import guest_schedd
from ._deploy import lifetime_option, say


@click.group()
def command() -> None:
    """Let jobs that their own pool has no room for run in another.

    On the manager of the pool that lends its machines, `kuntur flock admit NAME` prints a token,
    and `kuntur flock revoke NAME` takes the consent back.

    On the submit host that borrows them, `kuntur flock join POOL TOKEN` uses the token, and
    `kuntur flock leave POOL` forgets it. Jobs go to the joined pools that FLOCK_TO names.

    `kuntur flock list` shows both sides. In a shared pool, all of these need root.
    """


@command.command()
@click.argument("name")
@lifetime_option
def admit(name: str, lifetime: int) -> None:
    """Print a token with which one submit host of another pool can flock here, as NAME."""
    check_name(name, "NAME")
    with file_errors_explained(), open_enrolment(this_home(), say) as enrolment:
        token = asyncio.run(enrolment.invite(guest_schedd(name), [SUBMIT], lifetime))
    say(f"Within {lifetime} s, run on that submit host: kuntur flock join POOL TOKEN")
    click.echo(token)


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Shut the guest NAME out. Its running jobs end with their leases."""
    home = this_home()
    with file_errors_explained(), open_enrolment(home, say) as enrolment:
        if name not in guests_of(home):
            raise PoolError(f"This pool has not admitted {name}. See: kuntur flock list")
        asyncio.run(enrolment.revoke(guest_schedd(name)))
    click.echo(f"{name} can no longer flock here.")


@command.command()
@click.argument("pool")
@click.argument("token")
def join(pool: str, token: str) -> None:
    """Use a TOKEN (- reads it from standard input) of the pool that this host will call POOL."""
    home, pool = this_home(), flocking.checked_pool_name(pool)
    config = _config_of(home)
    own = (pool_settings.COLLECTOR_HOST, pool_settings.CONDOR_HOST)
    if pool in ("localhost", *(pool_name(config[each]) for each in own)):
        raise PoolError(f"{pool} is the name of this host's own pool. Choose another.")
    with file_errors_explained():
        flocking.join(home, config, pool, JoinToken.from_argument(token))
    click.echo(f"This host has joined {pool}.")
    if pool not in _flock_to(config):
        say(f"To send jobs there, add {pool} to FLOCK_TO and run condor_reconfig.")


@command.command()
@click.argument("pool")
def leave(pool: str) -> None:
    """Forget the credentials for POOL. Jobs that run there come back after their leases."""
    home = this_home()
    with file_errors_explained():
        flocking.leave(home, _config_of(home), pool_name(pool))
    click.echo(f"This host has left {pool}.")


@command.command("list")
def show() -> None:
    """Show the pools that this host flocks to, and the guests that this pool has admitted."""
    home = this_home()
    config = _config_of(home)
    with file_errors_explained():
        joined, wanted = flocking.joined_pools(config), _flock_to(config)
        for pool in dict.fromkeys([*wanted, *joined]):
            lack = "not joined" if pool not in joined else "not in FLOCK_TO"
            click.echo(f"to {pool}" + ("" if pool in joined and pool in wanted else f" ({lack})"))
        for name in guests_of(home):
            click.echo(f"from {name}")


def _config_of(home: Home) -> Config:
    if not home.config.exists():
        raise no_pool(home)
    return home.load_config("SCHEDD")


def _flock_to(config: Config) -> list[str]:
    return list(map(pool_name, config[FLOCK_TO]))
