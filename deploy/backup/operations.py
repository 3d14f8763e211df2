"""Backs up and restores a submit host, whether its pool is personal or shared, and up or down."""

import asyncio
import os
import secrets
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import redis
from redis.asyncio import Redis

from ...scheduler.schedd.history import HISTORY_FILE, copy_history, count_history
from ...scheduler.schedd.storage import layout
from ...scheduler.schedd.storage.journal import COMMIT_MARKER_FILE, REPLAY_FILES, CommitMarker
from ...scheduler.spool import LOSSES_FILE
from ...scheduler.spooled import results
from ...scheduler.spooled.users import walk
from ...shared.brokers.addresses import NEGOTIATOR_ACCOUNT, submit_account
from ...shared.brokers.credentials import Credentials
from ...shared.brokers.keys import QueueKeys
from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.config import Config, load_config, pool_home
from ...shared.config.settings import pool as settings
from ...shared.ipc import sockets
from ...shared.job.ids import JobId
from ...shared.protocol.client.request import SOCKET_NAME
from ...shared.version import VERSION
from ..brokers.accounts import BROKER_CONFIG
from ..brokers.programs import LOOPBACK, Hosting
from ..brokers.redis import repair
from ..home import BROKER_USER, Home, Say, SiteHome, locked, write_private
from ..master.control import read_status
from ..personal.lifecycle import UpOptions, prepare_pool, require_no_other_host
from ..site.brokers import programs_for
from ..site.records import Roster
from . import archive
from .archive import Manifest
from .snapshot import (
    NEGOTIATOR_PREFIXES,
    BackupError,
    RedisValues,
    fields,
    queue_prefixes,
    read_keys,
    read_queue,
    renamed,
    replace,
    replace_queue,
    with_negotiator_epoch,
    with_prefixes,
    with_queue_counters,
)

_POLL_SECONDS = 0.05


class BackupHost(NamedTuple):
    """A submit host's SPOOL, and the credentials with which its keys are read and written."""

    spool: Path
    submit: Credentials
    negotiator: Credentials | None  # only a central manager has them
    how_to_stop: str  # empty if its daemons are not running


def this_host(say: Say, *, create: bool) -> AbstractContextManager[BackupHost]:
    """Open this host's state. With `create`, a personal pool that does not exist yet is set up."""
    config = load_config()
    home = Home(pool_home())
    is_home = config[settings.LOCAL_DIR].resolve() == home.path.resolve()
    if is_home and home.options.exists():
        return _personal(home, say)
    if not is_home or home.credentials(submit_account(config[settings.SCHEDD_NAME])).exists():
        return _shared(SiteHome(config[settings.LOCAL_DIR]), config, say)
    if not create:
        raise BackupError(f"There is no pool in {home.path}.")
    home.create()
    return _personal(home, say)


@contextmanager
def _personal(home: Home, say: Say) -> Iterator[BackupHost]:
    home.check_owner()
    with home.changing(say, "Waiting for another command to finish with the pool..."):
        require_no_other_host(home, say)
        if (status := read_status(home)) and status.has_processes:
            yield _from_credentials(home, home.load_config(), "kuntur down")
        else:
            plan, config = prepare_pool(home, UpOptions.read(home), UpOptions(), say)
            yield from _stopped(home, config, plan.programs.redis.server, say)


@contextmanager
def _shared(home: SiteHome, config: Config, say: Say) -> Iterator[BackupHost]:
    """Open a shared pool's host. Only a manager's own Redis stops with the host's daemons."""
    if ((status := read_status(home)) and status.has_processes) or _schedd_listens(config):
        yield _from_credentials(home, config, "systemctl stop kuntur")
    elif home.roster.exists() and (brokers := Roster.read(home).brokers).own_redis:
        program = programs_for(home, brokers, say).redis.server
        Hosting(BROKER_USER).prepare(home.redis)
        home.master_lock.touch(0o600)
        with locked(home.master_lock, _refuse_starting):
            yield from _stopped(home, config, program, say)
    else:
        yield _from_credentials(home, config, "")


def _refuse_starting() -> None:
    raise BackupError("The pool is starting, or another backup or restore is under way.")


def _stopped(home: Home, config: Config, program: str, say: Say) -> Iterator[BackupHost]:
    """Open a stopped pool, by running its Redis alone."""
    if done := repair(home.redis):
        say(done)
    with standalone_redis(program, home.redis) as url:
        credentials = Credentials(config[settings.SCHEDD_NAME], "", url, url)
        yield BackupHost(config[settings.SPOOL], credentials, credentials, "")


def _from_credentials(home: Home, config: Config, how_to_stop: str) -> BackupHost:
    submit = home.credentials(submit_account(config[settings.SCHEDD_NAME]))
    if not submit.exists():
        raise BackupError(f"This is no submit host, so it has no queue: there is no {submit}")
    negotiator = home.credentials(NEGOTIATOR_ACCOUNT)
    return BackupHost(
        config[settings.SPOOL],
        Credentials.read(submit),
        Credentials.read(negotiator) if negotiator.exists() else None,
        how_to_stop,
    )


def _schedd_listens(config: Config) -> bool:
    try:
        sockets.connect(config[settings.RUN] / SOCKET_NAME).close()
    except OSError:
        return False
    return True


@contextmanager
def standalone_redis(program: str, folder: Path) -> Iterator[str]:
    """Run Redis on a stopped pool's `folder`. Yields a URL that only this process knows."""
    folder.mkdir(mode=0o700, exist_ok=True)
    password, owner = secrets.token_hex(24), folder.stat()
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    settings = (BROKER_CONFIG / "redis.conf").read_text()
    settings += f"\nbind {LOOPBACK}\nport {port}\nrequirepass {password}\n"
    # It must not outlive this process, or the pool's own Redis would share its files.
    command = ["setpriv", "--pdeathsig=TERM", program, "-"]
    if owner.st_uid != os.geteuid():
        command[1:1] = [f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=output) as server,
    ):
        try:
            assert server.stdin is not None
            server.stdin.write(settings.encode())
            server.stdin.close()
            url = f"redis://default:{password}@{LOOPBACK}:{port}"
            while not _answers(url):
                if server.poll() is not None:
                    output.seek(0)
                    raise BackupError(f"Redis cannot open {folder}:\n{output.read()[-1000:]}")
                time.sleep(_POLL_SECONDS)
            yield url
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, protocol=2, retry=None) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False


Result = TypeVar("Result")

_STAGING = ".staging-"


class JobCounts(NamedTuple):
    """How many jobs a queue and its history hold."""

    queued: int
    past: int

    def __str__(self) -> str:
        return f"{self.queued} job(s) in the queue and {self.past} in the history"


def back_up(host: BackupHost, target: Path) -> JobCounts:
    schedd = host.submit.name
    manifest = Manifest(archive.FORMAT_VERSION, schedd, time.time(), VERSION)
    with tempfile.TemporaryDirectory(dir=host.spool, prefix=_STAGING) as folder:
        # Before and after, for the jobs that leave and those that come while the queue is read.
        linked = _link_spooled(host.spool, Path(folder))
        # A job leaves Redis only once the history file has it, so in this order none is missed.
        queue = _read_queue(host)
        linked |= _link_spooled(host.spool, Path(folder))
        files = dict(sorted((dict(_spool_files(host.spool)) | linked).items()))
        jobs, copy = _jobs(queue, schedd), Path(folder, HISTORY_FILE)
        if (host.spool / HISTORY_FILE).exists():
            last_cluster = int(fields(queue, QueueKeys(schedd).meta).get("last_cluster", 0))
            copy_history(host.spool / HISTORY_FILE, copy, jobs, last_cluster)
            files[HISTORY_FILE] = copy
        archive.write(target, manifest, queue | _read_negotiator(host), files)
        return JobCounts(len(jobs), count_history(copy))


def restore(host: BackupHost, source: Path, *, force: bool, say: Say) -> JobCounts:
    """Replace the host's queue and history. Nothing changes until the whole file is checked."""
    if host.how_to_stop:
        raise BackupError(f"The pool is running. Stop it first, with: {host.how_to_stop}")
    schedd, present = host.submit.name, _read_queue(host)
    at_stake = JobCounts(len(_jobs(present, schedd)), count_history(host.spool / HISTORY_FILE))
    if any(at_stake) and not force:
        raise BackupError(f"This host has {at_stake}. To replace them, add --force.")
    host.spool.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=host.spool, prefix=_STAGING) as folder:
        manifest, records = archive.unpack(source, Path(folder))
        queue = renamed(with_prefixes(queue_prefixes(manifest.schedd), records), schedd)
        if int(fields(queue, QueueKeys(schedd).meta).get("format", 0)) > layout.FORMAT_VERSION:
            raise archive.newer_release(source, manifest)
        age = time.time() - manifest.time
        queue = with_queue_counters(queue, present, schedd, age)
        # The next schedd would replay those commits, and undo the restore.
        for path in host.spool.glob(f"{REPLAY_FILES}*"):
            path.unlink()
        write = partial(replace_queue, schedd=schedd, old=present, new=queue)
        _call(host.submit.queue, host.submit.authority, write)
        # The schedd then ends the runs that began since the backup, before it matches any job.
        last_attempt = int(fields(queue, QueueKeys(schedd).meta)["last_attempt"])
        note = msgspec.json.encode(CommitMarker(schedd, forgotten=last_attempt))
        write_private(Path(folder, archive.SPOOL, COMMIT_MARKER_FILE), note.decode())
        _move_into(host.spool, Path(folder, archive.SPOOL))
    _restore_negotiator(host, with_prefixes(NEGOTIATOR_PREFIXES, records), age, say)
    return JobCounts(len(_jobs(queue, schedd)), count_history(host.spool / HISTORY_FILE))


def _restore_negotiator(host: BackupHost, saved: RedisValues, age: float, say: Say) -> None:
    if saved and (writer := host.negotiator):
        present = _read_negotiator(host)
        new = with_negotiator_epoch(saved, present, age)
        _call(writer.collector, writer.authority, partial(replace, old=present, new=new))
    elif saved:
        say("This host is no central manager, so the negotiator's state is not restored.")


def _read_queue(host: BackupHost) -> RedisValues:
    read = partial(read_queue, schedd=host.submit.name)
    return _call(host.submit.queue, host.submit.authority, read)


def _read_negotiator(host: BackupHost) -> RedisValues:
    """Read the negotiator's keys with the schedd's account, since its own may not list keys."""
    read = partial(read_keys, prefixes=NEGOTIATOR_PREFIXES)
    return _call(host.submit.collector, host.submit.authority, read) if host.negotiator else {}


def _call(url: str, authority: str, use: Callable[[Redis], Awaitable[Result]]) -> Result:
    async def call() -> Result:
        async with connect_redis(url, authority) as redis:
            return await use(redis)

    try:
        return asyncio.run(call())
    except OUTAGES as error:
        raise BackupError(f"Cannot use the pool's Redis: {error}") from None


def _jobs(queue: RedisValues, schedd: str) -> list[JobId]:
    prefix = QueueKeys(schedd).job(0, 0).removesuffix("0.0")
    return [JobId.parse(key.removeprefix(prefix)) for key in queue if key.startswith(prefix)]


def _spool_files(spool: Path) -> Iterator[tuple[str, Path]]:
    for name in sorted(name for name, _ in walk(spool)):
        # Saved results can be made again, and their index changes while it would be copied.
        if name.partition("/")[0] != results.FOLDER and not name.startswith(
            (HISTORY_FILE, COMMIT_MARKER_FILE, REPLAY_FILES, LOSSES_FILE, _STAGING)
        ):
            yield name, spool / name


def _link_spooled(spool: Path, staging: Path) -> dict[str, Path]:
    """Give the spooled files second names, which outlast the jobs that leave during a backup."""
    linked = {}
    for name, status in walk(spool):
        if name.partition("/")[0] == "spooled":
            with suppress(OSError):  # it has just gone, or else is read where it is
                if stat.S_ISDIR(status.st_mode):
                    (staging / name).mkdir(status.st_mode & 0o777 | 0o700, exist_ok=True)
                else:
                    os.link(spool / name, staging / "link")
                    (staging / name).unlink(missing_ok=True)
                    (staging / "link").rename(staging / name)
                linked[name] = staging / name
    return linked


def _move_into(spool: Path, restored: Path) -> None:
    # SQLite would apply the old history's log to the new one.
    for old in spool.glob(f"{HISTORY_FILE}*"):
        old.unlink()
    for path in restored.iterdir():
        if (spool / path.name).is_dir():
            shutil.rmtree(spool / path.name)
        path.replace(spool / path.name)
