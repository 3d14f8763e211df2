"""kuntur redis-cli"""

import json
import os
import shutil
import signal

import click

from ...shared.brokers.urls import BrokerUrl
from ..pool.home import READER, Home, PoolError, file_errors_explained
from ..pool.plan import Plan
from ..pool.status import running_status
from ..site.home import SiteHome, this_home


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run the real redis-cli on the pool's Redis, with a read-only account.

    It can read every key but the jobs' environments. In a shared pool, it is for root on the
    central manager. For example: kuntur redis-cli smembers pool:machines
    """
    home = this_home()
    with file_errors_explained():
        program, url = _of_site(home) if isinstance(home, SiteHome) else _of_personal(home)
        [(host, port)] = url.servers
        options = ["-h", host, "-p", str(port), "--user", url.user]
        if isinstance(home, SiteHome):
            options += ["--tls", "--cacert", str(home.trusted)]
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
        environment = {**os.environ, "REDISCLI_AUTH": url.password}
        os.execve(program, [program, *options, *arguments], environment)


def _of_personal(home: Home) -> tuple[str, BrokerUrl]:
    running_status(home)
    return Plan.from_json(home.plan.read_text()).programs.redis.cli, BrokerUrl.parse(_url(home))


def _of_site(home: SiteHome) -> tuple[str, BrokerUrl]:
    import asyncio

    from ..site.own_brokers import programs_for
    from ..site.provision.redis import data_nodes
    from ..site.records import Roster

    brokers = Roster.read(home).brokers
    program = (
        programs_for(home, brokers, click.echo).redis.cli
        if brokers.own_redis
        else shutil.which("redis-cli")
    )
    if program is None:
        raise PoolError("This host has no redis-cli. On Debian: apt install redis-tools")
    primary, *_ = asyncio.run(data_nodes(_url(home), str(home.trusted)))
    return program, BrokerUrl.parse(primary)


def _url(home: Home) -> str:
    return str(json.loads(home.credentials(READER).read_bytes())["collector"])
