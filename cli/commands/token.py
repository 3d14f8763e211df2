"""kuntur token"""

import click

from ..pool.home import file_errors_explained
from ..site.home import site_home
from ._site_options import lifetime_option, say


@click.command()
@click.argument("name")
@click.option("--worker", is_flag=True, help="The host runs jobs. This is the default.")
@click.option("--submit", is_flag=True, help="The host has a queue. Give both for both.")
@lifetime_option
def command(name: str, worker: bool, submit: bool, lifetime: int) -> None:
    """Print a token with which one host can join the pool, once, as NAME.

    Run it as root on the central manager. NAME is normally the host's full name. Keep the token
    secret until it is used. `kuntur revoke NAME` withdraws it.
    """
    import asyncio

    from ..pool.accounts import MACHINE, SUBMIT
    from ..site.enrolment import Enrolment

    home = site_home()
    roles = [*[SUBMIT] * submit, *[MACHINE] * (worker or not submit)]
    with file_errors_explained(), Enrolment.opened(home, say) as enrolment:
        token = asyncio.run(enrolment.invite(name, roles, lifetime))
    say(f"Within {lifetime} s, run as root on {name}: kuntur join TOKEN")
    click.echo(token)
