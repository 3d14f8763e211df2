"""kuntur revoke"""

import click

from ..pool.home import file_errors_explained
from ..site.home import site_home
from ._site_options import say


@click.command()
@click.argument("name")
def command(name: str) -> None:
    """Shut the host NAME out of the pool at once, or withdraw its token.

    Run it as root on the central manager. The host's accounts are deleted, its connections closed
    and its ads removed. A worker's jobs run elsewhere when their leases end. A submit host's
    queue is kept, for when a host of that name joins again.
    """
    import asyncio

    from ..site.enrolment import Enrolment

    with file_errors_explained(), Enrolment.opened(site_home(), say) as enrolment:
        asyncio.run(enrolment.revoke(name))
    click.echo(f"{name} is revoked.")
