"""kuntur redis-cli"""

import json
import os
import signal
from urllib.parse import urlsplit

import click

from ...shared.config import pool_home
from ..pool.home import READER, Home, file_errors_explained
from ..pool.plan import Plan
from ..pool.status import running_status


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run the real redis-cli on the pool's Redis, with a read-only account.

    It can read every key but the jobs' environments. For example:
    kuntur redis-cli smembers pool:machines
    """
    home = Home(pool_home())
    running_status(home)
    with file_errors_explained():
        program = Plan.from_json(home.plan.read_text()).programs.redis.cli
        url = urlsplit(json.loads(home.credentials(READER).read_bytes())["collector"])
        options = ["-h", str(url.hostname), "-p", str(url.port), "--user", READER]
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
        environment = {**os.environ, "REDISCLI_AUTH": str(url.password)}
        os.execve(program, [program, *options, *arguments], environment)
