"""Making a backup, and restoring one."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from redis.asyncio import Redis

from ...scheduler.queue_losses import LOSSES_FILE
from ...scheduler.schedd.storage import layout
from ...scheduler.schedd.storage.history_copy import copy_history, count_history
from ...scheduler.schedd.storage.history_file import HISTORY_FILE
from ...scheduler.schedd.storage.replay_log import REPLAY_FILES
from ...scheduler.schedd.storage.witness import WITNESS_FILE, Note
from ...shared.brokers.keys import QueueKeys
from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.job.ids import JobId
from ...shared.version import VERSION
from ..pool.home import write_private
from . import archive, counters
from .archive import BackupError, Manifest
from .host import Host
from .records import (
    NEGOTIATOR_PREFIXES,
    Records,
    beneath,
    fields,
    queue_prefixes,
    renamed,
    replace,
    replace_queue,
)
from .snapshot import read_keys, read_queue

Result = TypeVar("Result")

_STAGING = ".staging-"


class Contents(NamedTuple):
    queued: int
    past: int

    def __str__(self) -> str:
        return f"{self.queued} job(s) in the queue and {self.past} in the history"


def back_up(host: Host, target: Path) -> Contents:
    schedd = host.submit.name
    manifest = Manifest(archive.FORMAT_VERSION, schedd, time.time(), VERSION)
    # A job leaves Redis only once the history file has it, so in this order none is missed.
    queue = _read_queue(host)
    jobs = _jobs(queue, schedd)
    with tempfile.TemporaryDirectory(dir=host.spool, prefix=_STAGING) as folder:
        files, copy = dict(_spool_files(host.spool)), Path(folder, HISTORY_FILE)
        if (host.spool / HISTORY_FILE).exists():
            last_cluster = int(fields(queue, QueueKeys(schedd).meta).get("last_cluster", 0))
            copy_history(host.spool / HISTORY_FILE, copy, jobs, last_cluster)
            files[HISTORY_FILE] = copy
        archive.write(target, manifest, queue | _read_negotiator(host), files)
        return Contents(len(jobs), count_history(copy))


def restore(host: Host, source: Path, *, force: bool, say: Callable[[str], None]) -> Contents:
    """Nothing changes before the whole file has been checked."""
    if host.how_to_stop:
        raise BackupError(f"The pool is running. Stop it first, with: {host.how_to_stop}")
    schedd, present = host.submit.name, _read_queue(host)
    at_stake = Contents(len(_jobs(present, schedd)), count_history(host.spool / HISTORY_FILE))
    if any(at_stake) and not force:
        raise BackupError(f"This host has {at_stake}. To replace them, add --force.")
    host.spool.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=host.spool, prefix=_STAGING) as folder:
        manifest, records = archive.unpack(source, Path(folder))
        queue = renamed(beneath(queue_prefixes(manifest.schedd), records), schedd)
        if int(fields(queue, QueueKeys(schedd).meta).get("format", 0)) > layout.FORMAT_VERSION:
            raise archive.newer_release(source, manifest)
        age = time.time() - manifest.time
        queue = counters.with_queue_counters(queue, present, schedd, age)
        # The next schedd would replay those commits, and undo the restore.
        for path in host.spool.glob(f"{REPLAY_FILES}*"):
            path.unlink()
        write = partial(replace_queue, schedd=schedd, old=present, new=queue)
        _call(host.submit.queue, host.submit.authority, write)
        # The schedd then ends the runs that began since the backup, before it matches any job.
        last_attempt = int(fields(queue, QueueKeys(schedd).meta)["last_attempt"])
        note = msgspec.json.encode(Note(schedd, forgotten=last_attempt))
        write_private(Path(folder, archive.SPOOL, WITNESS_FILE), note.decode())
        _move_into(host.spool, Path(folder, archive.SPOOL))
    _restore_negotiator(host, beneath(NEGOTIATOR_PREFIXES, records), age, say)
    return Contents(len(_jobs(queue, schedd)), count_history(host.spool / HISTORY_FILE))


def _restore_negotiator(host: Host, saved: Records, age: float, say: Callable[[str], None]) -> None:
    if saved and (writer := host.negotiator):
        present = _read_negotiator(host)
        new = counters.with_negotiator_epoch(saved, present, age)
        _call(writer.collector, writer.authority, partial(replace, old=present, new=new))
    elif saved:
        say("This host is no central manager, so the negotiator's state is not restored.")


def _read_queue(host: Host) -> Records:
    read = partial(read_queue, schedd=host.submit.name)
    return _call(host.submit.queue, host.submit.authority, read)


def _read_negotiator(host: Host) -> Records:
    """With the schedd's account, since the negotiator's own may not list keys."""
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


def _jobs(queue: Records, schedd: str) -> list[JobId]:
    prefix = QueueKeys(schedd).job(0, 0).removesuffix("0.0")
    return [JobId.parse(key.removeprefix(prefix)) for key in queue if key.startswith(prefix)]


def _spool_files(spool: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(spool.rglob("*")):
        name = str(path.relative_to(spool))
        if not name.startswith((HISTORY_FILE, WITNESS_FILE, REPLAY_FILES, LOSSES_FILE, _STAGING)):
            yield name, path


def _move_into(spool: Path, restored: Path) -> None:
    for old in spool.glob(
        f"{HISTORY_FILE}*"
    ):  # SQLite would apply the old one's log to the new one
        old.unlink()
    for path in restored.iterdir():
        if (spool / path.name).is_dir():
            shutil.rmtree(spool / path.name)
        path.replace(spool / path.name)
