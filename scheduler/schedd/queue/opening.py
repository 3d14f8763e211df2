"""Opening the queue at a schedd's start, also from a Redis that has gone back in time."""

import gc
from functools import partial
from pathlib import Path

import structlog
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.urls import BrokerUrl
from ....shared.config import Config
from ....shared.config.settings import failover as settings
from ....shared.config.settings import pool
from ....shared.daemon.runtime import Daemon
from ....shared.errors import KunturError
from ....shared.host_address import host_address
from ...queue_losses import record_loss
from ..clerk import Clerk
from ..demand import DemandIndex
from ..job import Job, QueuedCluster
from ..queue import Queue
from .batches import Batches, replay_lost
from .history import History
from .history_file import HISTORY_FILE, HistoryFile
from .journal import Journal
from .layout import Layout
from .loading import Takeover, read_clusters, take_over
from .replay_log import ReplayLog
from .witness import WITNESS_FILE, Witness

_SENTINEL_REPLAY_MB = 64
_LONE_REPLAY_MB = 8

log = structlog.get_logger()


async def open_queue(daemon: Daemon, redis: Redis) -> Clerk:
    # Jobs are many and long-lived: the default collector would walk them all, again and again.
    gc.set_threshold(50_000, 20, 100)
    keys, spool = QueueKeys(daemon.credentials.name), daemon.config[pool.SPOOL]
    replicated = BrokerUrl.parse(daemon.credentials.queue).uses_sentinel
    file = HistoryFile(spool / HISTORY_FILE)
    witness = Witness(spool / WITNESS_FILE, keys.name, flushes=replicated)
    replay_log = ReplayLog(spool, keys.name)
    await replay_lost(redis, keys, replay_log)
    takeover = await take_over(redis, keys, above=witness.note.position[0])
    if went_back := takeover.position < witness.note.position:
        _report_loss(spool, takeover, witness, file)
        takeover = await _pass_over_lost(takeover, witness)
    takeover = takeover._replace(last_cluster=max(takeover.last_cluster, file.last_cluster()))

    batches = Batches(redis, keys, takeover.epoch, replay_log, takeover.position)
    configure = partial(_configure, batches, replicated)
    configure(daemon.config)
    daemon.on_reconfig(configure)
    journal, layout = Journal(batches, witness, keys, takeover.last_event), Layout(keys)
    journal.count("last_cluster", takeover.last_cluster)
    journal.count("last_attempt", takeover.last_attempt)
    address = host_address(daemon.config[pool.FULL_HOSTNAME])
    queue = Queue(DemandIndex(takeover.epoch))
    clerk = Clerk(queue, History(file, journal), journal, layout, takeover, address)
    async for cluster, jobs in read_clusters(redis, keys, takeover.sizes):
        unfiled = _drop_filed(cluster, jobs, file, journal, layout) if went_back else jobs
        if unfiled or not went_back:
            clerk.intake.restore(cluster, unfiled)
    for cluster_id, size in takeover.staged.items():
        clerk.intake.abandon_staged(cluster_id, size)
    daemon.spawn(journal.run())
    daemon.spawn(journal.keep_whole())
    # This fails if Redis went back while it was being read.
    await journal.stored()
    return clerk


def _configure(batches: Batches, replicated: bool, config: Config) -> None:
    megabytes = config[settings.REDIS_REPLAY_BUFFER_MB]
    if megabytes is None:
        megabytes = _SENTINEL_REPLAY_MB if replicated else _LONE_REPLAY_MB
    batches.replay_log.limit = megabytes * 2**20
    replicas = config[settings.REDIS_COMMIT_REPLICAS]
    batches.replicas = int(replicated) if replicas is None else replicas


def _report_loss(spool: Path, takeover: Takeover, witness: Witness, file: HistoryFile) -> None:
    """A submission takes several commits, so Redis may know the id of a cluster that it lost."""
    last = takeover.last_cluster
    is_kept = not last or last in takeover.sizes or bool(file.procs(last))
    later = range(last + is_kept, witness.note.last_cluster + 1)
    staged = [range(each, each + 1) for each in sorted(takeover.staged) if each not in later]
    since = int(takeover.last_event.partition("-")[0]) / 1000 if takeover.last_event else None
    try:
        record_loss(spool, since, [*staged, later])
    except OSError as error:
        raise KunturError(f"cannot record in {spool} that jobs were lost: {error}") from None


async def _pass_over_lost(takeover: Takeover, witness: Witness) -> Takeover:
    """Numbers that the world has seen are not given out again."""
    note = witness.note
    log.error(
        "queue_went_back",
        stored="{}.{}".format(*takeover.position),
        acknowledged="{}.{}".format(*note.position),
        lost_clusters=_span(takeover.last_cluster, note.last_cluster),
        lost_attempts=_span(takeover.last_attempt, note.last_attempt),
    )
    if note.last_attempt > takeover.last_attempt:
        note.forgotten = note.last_attempt
        await witness.save(flush=True)
    return takeover._replace(
        last_cluster=max(takeover.last_cluster, note.last_cluster),
        last_attempt=max(takeover.last_attempt, note.last_attempt),
    )


def _span(stored: int, seen: int) -> str:
    return f"{stored + 1}-{seen}" if seen > stored else ""


def _drop_filed(
    cluster: QueuedCluster, jobs: list[Job], file: HistoryFile, journal: Journal, layout: Layout
) -> list[Job]:
    """A job that the history has is over, whatever Redis says. Returns the others."""
    filed = file.procs(cluster.id)
    journal.write(*layout.drop_jobs([job for job in jobs if job.id.proc in filed]))
    others = [job for job in jobs if job.id.proc not in filed]
    if not others:
        journal.write(*layout.drop_cluster(cluster.id))
    return others
