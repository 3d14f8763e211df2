"""The commands that inspect a pool on this host: kuntur ps, doctor and redis-cli."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator

import click

from ...deploy.home import READER, Home, PoolError, SiteHome, file_errors_explained, this_home
from ...deploy.master.control import MasterStatus, no_pool, read_status, running_status
from ...deploy.personal.lifecycle import PoolPlan
from ...shared.brokers.credentials import BrokerUrl


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a list of {name, pid} objects.")
def ps(as_json: bool) -> None:
    """List your personal pool's processes or, for root, this host's of a shared pool.

    With no pool running, the exit status is 1, and the JSON list is empty.
    """
    home = this_home()
    status = read_status(home)
    rows = list(_rows(status)) if status else []
    if as_json:
        # epmd is a part of RabbitMQ's runtime, not a member of the pool.
        members = [{"name": kind, "pid": pid} for kind, _, pid, _ in rows if pid and kind != "epmd"]
        click.echo(json.dumps(members))
    elif rows:
        click.echo(f"{'PID':>8}  {'STATE':<8}  NAME")
        for _, label, pid, state in rows:
            click.echo(f"{pid or '-':>8}  {state:<8}  {label}")
    if not status or not rows:
        raise no_pool(home)
    if not status.master.is_alive:
        advice = f"`{home.start_command}` replaces it, and keeps running jobs"
        click.echo(f"The master is gone. {advice}.", err=True)


def _rows(status: MasterStatus) -> Iterator[tuple[str, str, int | None, str]]:
    supervised = status.master.is_alive
    if supervised:
        yield "master", "master", status.master.pid, status.phase
    for entry in status.entries:
        if entry.process and entry.process.is_alive:
            state = "running" if entry.ready else "starting"
            yield entry.kind, entry.label, entry.process.pid, state
        elif supervised and status.phase != "stopping":
            yield entry.kind, entry.label, None, "off" if entry.is_off else "waiting"


@click.command()
def doctor() -> None:
    """Check this host, and say how to fix what is wrong.

    It checks your personal pool or, for root, the host's part of a shared pool: the configuration,
    processes, brokers, accounts, certificates, disks, cgroups, mail and jobs' users. It changes
    nothing. The exit status is 1 if a check fails, and 0 if there are at most warnings.
    """
    from ...deploy.doctor import Severity, examine

    failed = False
    for finding in examine(this_home()):
        click.echo(f"{finding.level:<4}  {finding.subject}: {finding.text}")
        if finding.fix:
            click.echo(f"      fix: {finding.fix}")
        failed |= finding.level is Severity.FAIL
    sys.exit(int(failed))


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def redis_cli(arguments: tuple[str, ...]) -> None:
    """Run the real redis-cli on the pool's Redis, with a read-only account.

    It can read every key but the jobs' environments. In a shared pool, it is for root on the
    central manager. For example: kuntur redis-cli smembers pool:machines
    """
    home = this_home()
    with file_errors_explained():
        program, url = _site_redis(home) if isinstance(home, SiteHome) else _personal_redis(home)
        [(host, port)] = url.servers
        options = ["-h", host, "-p", str(port), "--user", url.user]
        if url.uses_tls:
            options += ["--tls", "--cacert", str(home.trusted)]
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec keeps that
        environment = {**os.environ, "REDISCLI_AUTH": url.password}
        os.execve(program, [program, *options, *arguments], environment)


def _personal_redis(home: Home) -> tuple[str, BrokerUrl]:
    running_status(home)
    return PoolPlan.read(home).programs.redis.cli, BrokerUrl.parse(_reader_url(home))


def _site_redis(home: SiteHome) -> tuple[str, BrokerUrl]:
    import asyncio

    from ...deploy.brokers.redis import data_nodes
    from ...deploy.site.brokers import programs_for
    from ...deploy.site.records import Roster

    brokers = Roster.read(home).brokers
    program = (
        programs_for(home, brokers, click.echo).redis.cli
        if brokers.own_redis
        else shutil.which("redis-cli")
    )
    if program is None:
        raise PoolError("This host has no redis-cli. On Debian: apt install redis-tools")
    primary, *_ = asyncio.run(data_nodes(_reader_url(home), str(home.trusted)))
    return program, BrokerUrl.parse(primary)


def _reader_url(home: Home) -> str:
    return str(json.loads(home.credentials(READER).read_bytes())["collector"])
