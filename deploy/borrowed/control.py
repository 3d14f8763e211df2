"""`kuntur workers`: stores and removes a pool's sources, and asks how they are doing."""

import asyncio
import itertools
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ...shared.brokers.credentials import Credentials
from ...shared.client.text import printable
from ...shared.collector.sources import SourceStatus, read_sources
from ...shared.config.settings.pool import LOG
from ..brokers.accounts import check_name
from ..brokers.redis import redis_session
from ..home import READER, SOURCE_FILE, Home, PoolError, Say, read_record
from ..master.control import POLL_SECONDS, live_status, running_status
from ..master.daemon import SOURCES
from ..personal.lifecycle import require_no_other_host
from ..personal.master import SOURCES_CHANGED
from .records import SourceRecord, read_source_records

_LOCKED = "Waiting for another change to this pool..."
_PATIENCE_SECONDS = 60
_SLOW_SECONDS = 3


def add_source(home: Home, wanted: str, kind: str, options: dict[str, Any], say: Say) -> str:
    """Store a source and have it started. Returns its name: `wanted`, numbered if that is taken."""
    check_name(wanted, "The source's name")
    running_status(home)
    with home.changing(say, _LOCKED):
        taken = {path.parent.name.lower() for path in home.source_files()}
        names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        name = next(each for each in names if each.lower() not in taken)
        SourceRecord(name, kind, options).write(home)
    _wake(home)
    return name


def await_sources(home: Home, names: Sequence[str], say: Say) -> dict[str, SourceStatus]:
    return {status.name: status for status in each_started(home, names, say)}


def each_started(home: Home, names: Sequence[str], say: Say) -> Iterator[SourceStatus]:
    """Each source's status as soon as it is no longer starting. Steps that take long are shown."""
    left, heard = list(names), time.monotonic()
    began: dict[str, float] = {}  # by step
    while left:
        time.sleep(2 * POLL_SECONDS)
        running_status(home)
        statuses, now = _published(home), time.monotonic()
        for status in [statuses[name] for name in left if name in statuses]:
            step = f"{status.name}: {status.text}..."
            if status.state != "starting":
                left.remove(status.name)
                yield status
            elif now > began.setdefault(step, now) + _SLOW_SECONDS:
                say(printable(step))
                began[step] = math.inf
            heard = time.monotonic()
        if now > heard + _PATIENCE_SECONDS:
            raise _no_answer(home)


def find_source(home: Home, typed: str) -> str:
    """The name of the source that the user means, by that name or by its host."""
    names = [path.parent.name for path in home.source_files()]
    if typed in names:
        return typed
    for record in read_source_records(home).values():
        if typed.lower() == record.name.lower() or typed == record.options.get("host"):
            return record.name
    raise PoolError(f"The pool has no source {typed}. It has {', '.join(names) or 'none'}.")


def remove_source(home: Home, name: str, say: Say) -> None:
    """End a source's workers and forget it. A pool that is down ends them at its next start."""
    folder = home.sources / name
    with home.changing(say, _LOCKED):
        require_no_other_host(home, say)
        try:
            record = read_record(folder / SOURCE_FILE, SourceRecord)
        except PoolError:
            record = SourceRecord(name, "", {})  # of a damaged one, only the accounts can be ended
        if record:
            replace(record, removed=True).write(home)
        if not live_status(home):
            if not any(folder.glob("*.grant")):
                shutil.rmtree(folder)
            return
    _wake(home)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while folder.exists() or (not home.source_files() and _has_daemon(home)):
        if time.monotonic() > deadline:
            raise _no_answer(home)
        time.sleep(POLL_SECONDS)


def source_statuses(home: Home) -> list[SourceStatus]:
    """Every stored source, also while the pool is down."""
    is_up = live_status(home) is not None
    published = _published(home) if is_up and home.source_files() else {}
    silent = "not heard from yet" if is_up else "the pool is down"
    for record in () if published else read_source_records(home).values():
        if not record.removed:
            published[record.name] = SourceStatus(record.name, record.kind, "waiting", silent, 0)
    stored = (path.parent.name for path in home.source_files())
    return [published[name] for name in stored if name in published]


def _published(home: Home) -> dict[str, SourceStatus]:
    async def read() -> list[SourceStatus]:
        async with redis_session(reader.collector, reader.authority) as redis:
            return await read_sources(redis)

    reader = Credentials.read(home.credentials(READER))
    return {status.name: status for status in asyncio.run(read())}


def _wake(home: Home) -> None:
    status = running_status(home)
    daemons = [entry.process for entry in status.entries if entry.kind == SOURCES]
    for process in filter(None, [status.master, *daemons]):
        process.send(SOURCES_CHANGED)


def _has_daemon(home: Home) -> bool:
    status = live_status(home)
    return bool(status and any(entry.kind == SOURCES for entry in status.entries))


def _no_answer(home: Home) -> PoolError:
    if not _has_daemon(home):
        return PoolError("The pool runs an earlier release. Run `kuntur down`, then `kuntur up`.")
    log = home.load_config()[LOG] / f"{SOURCES}.log"
    return PoolError(f"The change is stored, but the pool has not made it yet. See {log}")
