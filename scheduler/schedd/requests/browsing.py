"""What the web pages show beyond ads: the pool over time, a job's past, and its files here."""

import os
import time
from collections import Counter
from functools import partial
from importlib.resources import files

from ....shared.classad import ClassAd
from ....shared.client.browsing import GRAPH_ATTRIBUTE, KeptFile, Overview
from ....shared.client.requests import Selection
from ....shared.eventlog.events import Event
from ....shared.job.gangs import on_first_node
from ....shared.job.ids import JobId
from ....shared.transfer.access import Files, Use, files_of
from ....shared.transfer.chunks import regular_file
from ....shared.transfer.peeking import peek_range
from ...event_stream import Entry
from ...flock import locate_machine
from ..authorship import doubt_about
from ..match_macros import MATCHED_PREFIX
from .checks import RequestError
from .session import Session

_JOB_EVENTS = (files(__package__) / "job_events.lua").read_text()
_ENTRIES_PER_CALL = 1000
_CLOCK_SLACK_SECONDS = 120  # Redis stamps the entries, by its own host's clock
_KEPT_NAMES: dict[KeptFile, str] = {"stdout": "Out", "stderr": "Err", "graph": GRAPH_ATTRIBUTE}
_PART_BYTES = 2**20


async def overview(session: Session, seconds: int) -> Overview:
    services = session.services
    queue = services.clerk.queue
    away: Counter[str] = Counter()
    for machine, jobs in queue.on_machine.items():
        away[locate_machine(machine)[0]] += len(jobs)
    return Overview(
        {owner: dict(+counts) for owner, counts in queue.counts.items() if counts.total()},
        {name: away[name] for name in services.pools.flocked},
        services.trend.since(time.time() - seconds),
    )


async def job_events(session: Session, job: JobId) -> list[Event]:
    """Those that the event stream still has."""
    services = session.services
    ad, is_queued = await _find(session, job)
    await services.clerk.journal.stored()
    position = str(max(ad.integer("QDate") - _CLOCK_SLACK_SECONDS, 0) * 1000)
    ended = max(ad.integer("EnteredCurrentStatus"), ad.integer("CompletionDate"), 0)
    end = "+" if is_queued else str((ended + _CLOCK_SLACK_SECONDS) * 1000)
    script = services.queue_redis.register_script(_JOB_EVENTS)
    events = []
    while position != "(":
        last, *found = await script(
            [services.keys.events], [position, end, _ENTRIES_PER_CALL, *job]
        )
        entries = (Entry.from_fields(dict(zip(f[::2], f[1::2], strict=True))) for f in found)
        events += [entry.event._replace(proc=job.proc) for entry in entries]
        position = f"({last}"
    return events


async def kept_file(
    session: Session, job: JobId, which: KeptFile, offset: int | None, limit: int
) -> tuple[int, str]:
    """Sends up to `limit` bytes, the last if there is no `offset`.

    Returns where they begin, and any reason to doubt that they are this job's.
    """
    ad, _ = await _find(session, job)
    owner = ad.string("Owner")
    session.check_owner(job, owner)
    attribute = _KEPT_NAMES[which]
    name = on_first_node(ad.string(MATCHED_PREFIX + attribute, ad.string(attribute))) or os.devnull
    if name == os.devnull:
        return 0, ""
    try:
        owners = files_of(session.services.agents.for_user(owner))
        path = os.path.join(ad.string("Iwd"), name)
        begin = await _send(session, owners, path, offset, limit)
        if which == "graph":
            return begin, ""
        # After the read, so that a change during it is noticed.
        return begin, doubt_about(ad, name, await owners.use(Use(path, regular_file)))
    except ConnectionError:
        raise
    except OSError as error:
        raise RequestError(f"cannot read {name}: {error.strerror or error}") from None


async def _send(session: Session, owners: Files, path: str, offset: int | None, limit: int) -> int:
    size = (await owners.use(Use(path, regular_file))).st_size
    wanted = peek_range(size, offset, limit)
    for start in wanted[::_PART_BYTES]:
        count = min(_PART_BYTES, wanted.stop - start)
        await session.send_part(await owners.use(Use(path, partial(_read, start, count))))
    return wanted.start


def _read(start: int, count: int, descriptor: int) -> bytes:
    return os.pread(descriptor, count, start)


async def _find(session: Session, job: JobId) -> tuple[ClassAd, bool]:
    """Its ad, and whether it is still in the queue."""
    clerk = session.services.clerk
    if queued := clerk.queue.find(job):
        return queued.ad, True
    if past := await anext(clerk.history.named(Selection(jobs=[job]), forwards=False), None):
        return past.ad, False
    raise RequestError(f"Job {job} not found.")
