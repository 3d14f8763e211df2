"""kuntur web, with its commands for tokens, and kuntur metrics. Both serve `scheduler.web`."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from ...shared.client import Schedd, client_config
from ...shared.config import load_config
from ...shared.config.settings import starter
from ...shared.config.settings import tools as settings
from ...shared.errors import KunturError
from ...shared.protocol.client.pool import GetMetrics
from ...shared.protocol.client.web import IssueToken, ListTokens, RevokeTokens, TokenInfo
from ...shared.system.process_title import set_process_title
from ..laptop import refuse_on_a_laptop
from ..options import Duration

_PEM = click.Path(dir_okay=False, path_type=Path)
_whose = click.option("--user", default="", help="Another user's. Only for a queue superuser.")


@click.group(invoke_without_command=True)
@click.option("--listen", metavar="[HOST:]PORT", help="The default is 127.0.0.1:8618.")
@click.option("--certificate", type=_PEM, help="For TLS, which is needed anywhere but on loopback.")
@click.option("--key", type=_PEM, help="The certificate's key, unless that file holds both.")
@click.pass_context
def command(
    context: click.Context, listen: str | None, certificate: Path | None, key: Path | None
) -> None:
    """Show the pool, its jobs and their files in a browser.

    It prints a link that logs you in, and serves until it is stopped. On a shared submit host one
    server will do for all users, each of whom logs in with a token from `kuntur web token`.
    """
    if context.invoked_subcommand:
        return
    refuse_on_a_laptop("kuntur web")
    from ...scheduler.web.guards import Tls, open_site
    from ...scheduler.web.server import serve

    config = load_config()
    certificate = certificate or config[settings.WEB_CERTIFICATE]
    if key and not certificate:
        raise click.UsageError("--key needs --certificate")
    tls = Tls(certificate, key or config[settings.WEB_KEY]) if certificate else None
    sockets, site = open_site(listen or config[settings.WEB_LISTEN], tls, config[settings.WEB_URL])
    set_process_title("web", sockets[0].getsockname()[1])
    # A service's output goes to a log, which is no place for a token.
    if config[starter.SHARED_POOL] and not sys.stdout.isatty():
        click.echo(f"Serving {site.url}/ . Users get a token for it with: kuntur web token")
    else:
        with Schedd(config=config) as schedd:
            secret, _ = schedd.call(IssueToken())
        click.echo(
            f"Serving until you press Ctrl-C. This link logs you in:\n{_link(site.url, secret)}"
        )
    serve(config, sockets, site, tls)


@command.command()
@click.option(
    "--lifetime", type=Duration(1, 2**31, whole=True), metavar="DURATION", help="Up to a week."
)
def token(lifetime: int | None) -> None:
    """Print a token with which you can log in."""
    with Schedd() as schedd:
        secret, login = schedd.call(IssueToken(lifetime))
    click.echo(secret)
    url = schedd.config[settings.WEB_URL]
    how = f"open {_link(url, secret)}" if url else "paste it into the login page"
    click.echo(
        f"Token {login.id} lasts until {_date(login.expires)}. Keep it secret, and {how}", err=True
    )


@command.command()
@_whose
def tokens(user: str) -> None:
    """List your tokens."""
    with Schedd() as schedd:
        logins = schedd.call(ListTokens(user))
    click.echo("\n".join(["ID        ISSUED            EXPIRES", *map(_line, logins)]))


@command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Every one of them.")
@_whose
def revoke(ids: Sequence[str], everything: bool, user: str) -> None:
    """End tokens, and the logins made with them."""
    if bool(ids) == everything:
        raise click.UsageError("give either --all, or ids that `kuntur web tokens` lists")
    with Schedd() as schedd:
        ended = [login.id for login in schedd.call(RevokeTokens(ids or None, user))]
    click.echo(f"Revoked {', '.join(ended) or 'nothing'}.")
    if unknown := [repr(each) for each in ids if each not in ended]:
        raise KunturError(f"There is no token {', '.join(unknown)}. See: kuntur web tokens")


def _link(url: str, secret: str) -> str:
    return f"{url.rstrip('/')}/login?token={secret}"


def _line(login: TokenInfo) -> str:
    return f"{login.id}  {_date(login.issued)}  {_date(login.expires)}"


def _date(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Serve them at /metrics until stopped. Whoever reaches that address can read them.",
)
def metrics(listen: str | None) -> None:
    """Print metrics in Prometheus's format.

    They cover this submit host's queue, rates and latencies, each machine, the brokers and their
    certificates.
    """
    config = client_config()

    def read() -> bytes:
        with Schedd(config=config) as schedd:
            return schedd.call(GetMetrics())

    if listen is None:
        click.echo(read(), nl=False)
        return
    from ...scheduler.web.metrics import MetricsServer

    with MetricsServer(listen, read) as server:
        click.echo(f"Serving {server.url}")
        server.serve_forever()
