"""kuntur setup"""

from typing import Any

import click

from ..pool.home import PoolError, file_errors_explained
from ..site.home import DEFAULT_PORT, site_home
from ._site_options import say, systemd_option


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
def command(systemd: bool, **options: Any) -> None:
    """Make this host the central manager of a shared pool, and a submit host. Needs root.

    It writes /etc/kuntur and /var/lib/kuntur, makes a certificate authority and the brokers'
    accounts, and enables and starts kuntur.service. `kuntur token` then lets other hosts join.

    It is safe to run again, on any host of the pool, and is the last step of an upgrade. Earlier
    options, the queue and running jobs are kept.
    """
    from ..site import service
    from ..site.choices import Asked
    from ..site.setup import forget_first_choices, set_up

    home = site_home()
    with file_errors_explained():
        unit = service.installed_unit() if systemd else None
        is_new = not home.roster.exists()
        host = set_up(home, Asked(**options), say)
        try:
            service.start(home, unit, say)
        except PoolError:
            if is_new and home.roster.exists():
                service.remove(home)
                forget_first_choices(home)
            raise
    if host.name == host.manager:
        click.echo(f"{host.name} is the central manager. Add a worker with: kuntur token NAME")
    else:
        click.echo(f"{host.name} is set up, in the pool of {host.manager}.")
