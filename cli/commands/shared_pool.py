"""The commands that manage a shared pool: setup, join, token, revoke, renew, master and stop.

Each imports what it uses only when it runs, since that includes the brokers' clients.
"""

import asyncio
import sys
from typing import Any

import click

from ...deploy.home import DEFAULT_PORT, PoolError, file_errors_explained, site_home
from ...deploy.master.control import read_status, stop_everything
from ._deploy import lifetime_option, say, systemd_option


@click.command()
@click.option(
    "--name", metavar="HOST", help="How every host reaches this one. Default: its full name."
)
@click.option(
    "--uid-domain",
    metavar="DOMAIN",
    help="Hosts within it have the same users. Default: the domain of --name.",
)
@click.option("--worker/--no-worker", default=None, help="Whether this host also runs jobs.")
@click.option(
    "--port",
    type=click.IntRange(1024, 65533),
    metavar="N",
    help=f"Redis's port. RabbitMQ takes the next two. Default: {DEFAULT_PORT}.",
)
@click.option(
    "--redis",
    metavar="URL",
    envvar="KUNTUR_REDIS_URL",
    show_envvar=True,
    help="Use this service: rediss://ADMIN:PASSWORD@HOST:PORT, or rediss+sentinel://...",
)
@click.option(
    "--rabbitmq",
    metavar="URL",
    envvar="KUNTUR_RABBITMQ_URL",
    show_envvar=True,
    help="Use this service: amqps://ADMIN:PASSWORD@HOST:PORT,HOST:PORT/VHOST",
)
@click.option(
    "--rabbitmq-api",
    metavar="URL",
    multiple=True,
    help="Its management API; may be repeated. Default: https://HOST:15671 for each node.",
)
@click.option(
    "--authority",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="The certificate of the authority that signed those services' certificates.",
)
@systemd_option
def setup(systemd: bool, **options: Any) -> None:
    """Make this host the central manager of a shared pool, and a submit host. Needs root.

    It writes /etc/kuntur and /var/lib/kuntur, makes a certificate authority and the brokers'
    accounts, and enables and starts kuntur.service. `kuntur token` then lets other hosts join.

    It is safe to run again, on any host of the pool, and is the last step of an upgrade. Earlier
    options, the queue and running jobs are kept.
    """
    from ...deploy.site.host import installed_unit, remove, start
    from ...deploy.site.setup import SetupOptions, set_up, undo_first_setup

    home = site_home()
    with file_errors_explained():
        unit = installed_unit() if systemd else None
        is_new = not home.roster.exists()
        host = set_up(home, SetupOptions(**options), say)
        try:
            start(home, unit, say)
        except PoolError:
            if is_new and home.roster.exists():
                remove(home)
                undo_first_setup(home)
            raise
    if host.name == host.manager:
        click.echo(f"{host.name} is the central manager. Add a worker with: kuntur token NAME")
    else:
        click.echo(f"{host.name} is set up, in the pool of {host.manager}.")


@click.command()
@click.argument("token")
@systemd_option
def join(token: str, systemd: bool) -> None:
    """Add this host to a shared pool, as a worker or a submit host. Needs root.

    TOKEN comes from `kuntur token` on the central manager, and says what this host is to be.
    With - it is read from standard input, where other users cannot see it.
    """
    from ...deploy.site.enrolment import JoinToken
    from ...deploy.site.host import installed_unit, join_pool, start

    parsed = JoinToken.from_argument(token)
    home = site_home()
    with file_errors_explained():
        unit = installed_unit() if systemd else None
        host = join_pool(home, parsed, say)
        start(home, unit, say)
    click.echo(f"{host.name} has joined the pool of {host.manager}.")


@click.command()
@click.argument("name")
@click.option("--worker", is_flag=True, help="The host runs jobs. This is the default.")
@click.option("--submit", is_flag=True, help="The host has a queue. Give both for both.")
@lifetime_option
def token(name: str, worker: bool, submit: bool, lifetime: int) -> None:
    """Print a token with which one host can join the pool, once, as NAME.

    Run it as root on the central manager. NAME is normally the host's full name. Keep the token
    secret until it is used. `kuntur revoke NAME` withdraws it.
    """
    from ...deploy.brokers.accounts import MACHINE, SUBMIT
    from ...deploy.site.enrolment import Enrolment

    home = site_home()
    roles = [*[SUBMIT] * submit, *[MACHINE] * (worker or not submit)]
    with file_errors_explained(), Enrolment.opened(home, say) as enrolment:
        token = asyncio.run(enrolment.invite(name, roles, lifetime))
    say(f"Within {lifetime} s, run as root on {name}: kuntur join TOKEN")
    click.echo(token)


@click.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Shut the host NAME out of the pool at once, or withdraw its token.

    Run it as root on the central manager. The host's accounts are deleted, its connections closed
    and its ads removed. A worker's jobs run elsewhere when their leases end. A submit host's
    queue is kept, for when a host of that name joins again.
    """
    from ...deploy.site.enrolment import Enrolment

    with file_errors_explained(), Enrolment.opened(site_home(), say) as enrolment:
        asyncio.run(enrolment.revoke(name))
    click.echo(f"{name} is revoked.")


@click.command()
def renew() -> None:
    """Give the brokers a new certificate, also after the old one has expired.

    Run it as root on the central manager. The brokers restart, and jobs keep running. Other hosts
    need no change.
    """
    from ...deploy.site.brokers import renew_brokers

    with file_errors_explained():
        expires = renew_brokers(site_home(), say)
    click.echo(f"The brokers' certificate is valid until {expires:%Y-%m-%d}.")


@click.command()
def master() -> None:
    """Run this host's part of a shared pool in the foreground, as kuntur.service does.

    Logs go to standard error as JSON lines. SIGTERM stops the daemons and leaves jobs running for
    the next master. Ctrl-C, SIGQUIT and `kuntur stop` evict the jobs too.
    """
    from ...deploy.site.host import run_host_master

    sys.exit(run_host_master(site_home()))


@click.command()
def stop() -> None:
    """Stop this host's part of a shared pool, together with the jobs that run on it.

    The jobs are evicted, and run again elsewhere. `systemctl stop kuntur` would leave them running.
    For a personal pool, use `kuntur down`.
    """
    from ...deploy.site.records import HostRecord

    home = site_home()
    with file_errors_explained():
        host = HostRecord.read(home)
        if status := read_status(home):
            stop_everything(home, status)
    click.echo("Any jobs that ran on this host were evicted, and will start again.")
    click.echo(f"{host.name} is stopped. Start it with: {home.start_command}")
