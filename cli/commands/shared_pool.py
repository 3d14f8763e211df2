"""The commands that manage a shared pool: setup, join, token, revoke, renew, master and stop.

Each imports what it uses only when it runs, since that includes the brokers' clients.
"""

import asyncio
import sys
from typing import Any

import click

from ...deploy.home import DEFAULT_PORT, PoolError, SiteHome, file_errors_explained, site_home
from ...deploy.master.control import live_status, read_status, stop_everything
from ._deploy import lifetime_option, say, systemd_option

_MAX_HOSTS = 10_000
_ROLES = {"machine": "worker", "submit": "submit"}  # as the options of `kuntur token` call them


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
@click.option(
    "--name",
    metavar="HOST",
    help="This host's name in the pool, with a token for many. Default: its full name.",
)
@systemd_option
def join(token: str, name: str | None, systemd: bool) -> None:
    """Add this host to a shared pool, as a worker or a submit host. Needs root.

    TOKEN comes from `kuntur token` on the central manager, and says what this host is to be.
    With - it is read from standard input, where other users cannot see it. On a host that has
    joined already, it changes nothing, and starts the daemons if they are not running.
    """
    from ...deploy.site.enrolment import JoinToken
    from ...deploy.site.host import installed_unit, start
    from ...deploy.site.joining import join_pool, take_first_settings

    parsed = JoinToken.from_argument(token)
    home = site_home()
    with file_errors_explained():
        unit = installed_unit() if systemd else None
        host, is_new = join_pool(home, parsed, name, say)
        if is_new or not live_status(home):
            take_first_settings(home, say)
            start(home, unit, say)
    state = "has joined" if is_new else "is already in"
    click.echo(f"{host.name} {state} the pool of {host.manager}.")


@click.command()
@click.argument("name", required=False)
@click.option(
    "--hosts",
    type=click.IntRange(1, _MAX_HOSTS),
    metavar="N",
    help="Make one token for up to N hosts. NAME is then optional, and a pattern such as 'node*'.",
)
@click.option("--worker", is_flag=True, help="The host runs jobs. This is the default.")
@click.option("--submit", is_flag=True, help="The host has a queue. Give both for both.")
@lifetime_option
@click.option("--list", "lists", is_flag=True, help="List the tokens that have not expired.")
def token(
    name: str | None, hosts: int | None, worker: bool, submit: bool, lifetime: int, lists: bool
) -> None:
    """Print a token with which one host can join the pool as NAME, or with --hosts, many.

    Run it as root on the central manager. NAME is normally the host's full name. Keep the token
    secret while it is valid. `kuntur revoke` withdraws it, by the name that --list shows.
    """
    from ...deploy.brokers.accounts import MACHINE, SUBMIT
    from ...deploy.site.enrolment import Enrolment

    if lists == bool(name or hosts):
        raise click.UsageError("give a host's NAME, or --hosts N, or only --list")
    home = site_home()
    roles = [*[SUBMIT] * submit, *[MACHINE] * (worker or not submit)]
    with file_errors_explained(), Enrolment.opened(home, say) as enrolment:
        if hosts:
            token = asyncio.run(enrolment.invite_many(roles, lifetime, hosts, name or "*"))
            say(f"To withdraw this token, run: kuntur revoke {token.name}")
        elif name:
            token = asyncio.run(enrolment.invite(name, roles, lifetime))
        else:
            _list_tokens(home, asyncio.run(enrolment.unused_tokens()))
            return
    say(f"Within {lifetime} s, run as root on {'each host' if hosts else name}: kuntur join TOKEN")
    click.echo(token)


def _list_tokens(home: SiteHome, unused: dict[str, int]) -> None:
    from ...deploy.site.records import Roster, SharedToken
    from ...shared.client.text import local_time
    from ..output.table import Column, print_lines, table

    roster = Roster.read(home)
    tokens = [each for each in roster.tokens if not each.has_expired]
    for name, expires in unused.items():
        roles = [each.role for each in roster.accounts if each.name == name and each.role in _ROLES]
        tokens.append(SharedToken(name, roles, expires, 1, name))
    rows = [
        [
            each.id,
            ",".join(_ROLES[role] for role in each.roles),
            f"{len(each.hosts)}/{each.limit}",
            local_time(each.expires),
            each.pattern,
            " ".join(each.hosts),
        ]
        for each in tokens
    ]
    headings = ("TOKEN", "ROLES", "USED", "EXPIRES", "FOR", "JOINED")
    print_lines(
        table([Column(each) for each in headings], rows) if rows else ["No token is valid."]
    )


@click.command()
@click.argument("name")
@click.option(
    "--may-rejoin",
    is_flag=True,
    help="Let the host join again with a token for many that it has, as after a new image.",
)
def revoke(name: str, may_rejoin: bool) -> None:
    """Shut the host NAME out of the pool at once, or withdraw the token NAME.

    Run it as root on the central manager. The host's accounts are deleted, its connections closed
    and its ads removed. A worker's jobs run elsewhere when their leases end. A submit host's
    queue is kept, for when a host of that name joins again.

    The hosts that have joined with a token for many stay when it is withdrawn.
    """
    from ...deploy.site.enrolment import Enrolment
    from ...deploy.site.records import Roster

    home = site_home()
    with file_errors_explained(), Enrolment.opened(home, say) as enrolment:
        asyncio.run(enrolment.revoke(name, may_rejoin))
        tokens = Roster.read(home).tokens
    for each in tokens:
        if name in each.hosts and len(each.hosts) < each.limit and not each.has_expired:
            say(f"Its token can still enrol other names. To withdraw it: kuntur revoke {each.id}")
    click.echo(f"{name} is revoked{', and may join again' * may_rejoin}.")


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
    from ...deploy.site.master import run_host_master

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
