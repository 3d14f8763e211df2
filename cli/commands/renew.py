"""kuntur renew"""

import click

from ..pool.home import file_errors_explained
from ..site.home import site_home
from ._site_options import say


@click.command()
def command() -> None:
    """Give the brokers a new certificate, also after the old one has expired.

    Run it as root on the central manager. The brokers restart, and jobs keep running. Other hosts
    need no change.
    """
    from ..site.renewing import renew

    with file_errors_explained():
        expires = renew(site_home(), say)
    click.echo(f"The brokers' certificate is valid until {expires:%Y-%m-%d}.")
