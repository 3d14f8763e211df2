"""Loads the job queue at a schedd's start, also from a Redis that has lost recent commits."""

import gc
from functools import partial
from pathlib import Path

import structlog
from redis.asyncio import Redis

from ....shared.brokers.credentials import BrokerUrl
from ....shared.brokers.keys import QueueKeys
from ....shared.collector.host_address import host_address
from ....shared.config import Config
from ....shared.config.settings import pool
from ....shared.config.settings import schedd as settings
from ....shared.daemon.runtime import Daemon
from ....shared.errors import KunturError
from ...spool import record_loss
from ..history import HISTORY_FILE, History, HistoryFile
from ..jobs import Job, QueuedCluster
from ..storage.journal import (
    COMMIT_MARKER_FILE,
    BatchWriter,
    CommitMarkerFile,
    QueueJournal,
    ReplayLog,
    replay_lost,
)
from ..storage.layout import QueueMeta, RedisLayout, read_clusters, read_common_ads, take_over
from .autoclusters import Autoclusters
from .index import JobIndex
from .job_queue import JobQueue

_SENTINEL_REPLAY_MB = 64
_LONE_REPLAY_MB = 8

log = structlog.get_logger()


async def open_queue(daemon: Daemon, redis: Redis) -> JobQueue:
    # Jobs are many and long-lived: the default collector would walk them all, again and again.
    gc.set_threshold(50_000, 20, 100)
    keys, spool = QueueKeys(daemon.credentials.name), daemon.config[pool.SPOOL]
    replicated = BrokerUrl.parse(daemon.credentials.queue).uses_sentinel
    file = HistoryFile(spool / HISTORY_FILE)
    marker = CommitMarkerFile(spool / COMMIT_MARKER_FILE, keys.name, flushes=replicated)
    replay_log = ReplayLog(spool, keys.name)
    await replay_lost(redis, keys, replay_log)
    meta = await take_over(redis, keys, above=marker.value.position[0])
    if went_back := meta.position < marker.value.position:
        _report_loss(spool, meta, marker, file)
        meta = await _skip_lost_numbers(meta, marker)
    last_cluster = max(meta.last_cluster, meta.reserved_cluster, file.last_cluster())
    meta = meta._replace(last_cluster=last_cluster)

    batches = BatchWriter(redis, keys, meta.epoch, replay_log, meta.position)
    configure = partial(_configure, batches, replicated)
    configure(daemon.config)
    daemon.on_reconfig(configure)
    journal, layout = QueueJournal(batches, marker, keys, meta.last_event), RedisLayout(keys)
    journal.write(layout.upgrade_format())
    journal.count("last_cluster", meta.last_cluster)
    journal.count("last_attempt", meta.last_attempt)
    address = host_address(daemon.config[pool.FULL_HOSTNAME])
    index = JobIndex(Autoclusters(meta.epoch))
    queue = JobQueue(index, History(file, journal), journal, layout, meta, address)
    await queue.departures.load(redis)
    common_ads = await read_common_ads(redis, keys)
    async for cluster, jobs in read_clusters(redis, layout, meta.sizes, common_ads):
        unarchived = _drop_archived(cluster, jobs, file, journal, layout) if went_back else jobs
        if unarchived or not went_back:
            queue.restore(cluster, unarchived)
    queue.departures.drop_unclaimed()
    for cluster_id, size in meta.staged.items():
        queue.intake.abandon_staged(cluster_id, size)
    for common in common_ads.values():
        journal.write(*layout.release_common(common))
    daemon.spawn(journal.run())
    daemon.spawn(journal.repair_after_failover())
    # This fails if Redis went back while it was being read.
    await journal.stored()
    return queue


def _configure(batches: BatchWriter, replicated: bool, config: Config) -> None:
    megabytes = config[settings.REDIS_REPLAY_BUFFER_MB]
    if megabytes is None:
        megabytes = _SENTINEL_REPLAY_MB if replicated else _LONE_REPLAY_MB
    batches.replay_log.limit = megabytes * 2**20
    replicas = config[settings.REDIS_COMMIT_REPLICAS]
    batches.replicas = int(replicated) if replicas is None else replicas


def _report_loss(spool: Path, meta: QueueMeta, marker: CommitMarkerFile, file: HistoryFile) -> None:
    """Record which clusters were lost.

    Clients take ids before they submit, so Redis may know the ids of many clusters that it lost.
    """
    last_kept = max([*meta.sizes, file.last_cluster(up_to=meta.last_cluster)])
    later = range(last_kept + 1, marker.value.last_cluster + 1)
    staged = [range(each, each + 1) for each in sorted(meta.staged) if each not in later]
    since = int(meta.last_event.partition("-")[0]) / 1000 if meta.last_event else None
    try:
        record_loss(spool, since, [*staged, later])
    except OSError as error:
        raise KunturError(f"cannot record in {spool} that jobs were lost: {error}") from None


async def _skip_lost_numbers(meta: QueueMeta, marker: CommitMarkerFile) -> QueueMeta:
    """Move past the cluster ids and attempt numbers that were given out, but then lost."""
    value = marker.value
    log.error(
        "queue_went_back",
        stored="{}.{}".format(*meta.position),
        acknowledged="{}.{}".format(*value.position),
        lost_clusters=_span(meta.last_cluster, value.last_cluster),
        lost_attempts=_span(meta.last_attempt, value.last_attempt),
    )
    if value.last_attempt > meta.last_attempt:
        value.forgotten = value.last_attempt
        await marker.save(flush=True)
    return meta._replace(
        last_cluster=max(meta.last_cluster, value.last_cluster, value.reserved_cluster),
        last_attempt=max(meta.last_attempt, value.last_attempt),
    )


def _span(stored: int, seen: int) -> str:
    return f"{stored + 1}-{seen}" if seen > stored else ""


def _drop_archived(
    cluster: QueuedCluster,
    jobs: list[Job],
    file: HistoryFile,
    journal: QueueJournal,
    layout: RedisLayout,
) -> list[Job]:
    """Drop the jobs that the history has, which are over whatever Redis says. Return the rest."""
    archived = file.procs(cluster.id)
    journal.write(*layout.drop_jobs([job for job in jobs if job.id.proc in archived]))
    others = [job for job in jobs if job.id.proc not in archived]
    if not others:
        journal.write(*layout.drop_clusters([cluster.id]))
    return others
