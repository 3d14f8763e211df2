"""Stores a notice with the change that caused it, and sends it in the background."""

import asyncio
import json
import time
from functools import partial

import msgspec
import structlog
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.config import Config
from ....shared.config.settings import pool
from ....shared.config.settings import schedd as settings
from ....shared.daemon.faults import report_fault
from ....shared.errors import KunturError
from ....shared.job.status import JobStatus
from ....shared.job.usage import ClusterUsage
from ....shared.job.validation import MAX_RECIPIENTS, is_address, recipients
from ....shared.system.blocking import in_own_thread
from ..jobs import Job, wants_mail
from ..lifecycle.events import FINAL, JobChange
from ..like_jobs import jobs_where
from ..queue.job_queue import JobQueue
from ..queue.usage_summary import cluster_usage
from . import delivery
from .outbox import DueMail, MailLimits, NoticeBundle, Outbox, notice_of

_POLL_SECONDS = 1
_GIVE_UP_SECONDS = 24 * 3600

log = structlog.get_logger()


class Mailer:
    """Watches the job queue for events to mail about, and sends what is due."""

    def __init__(self, queue: JobQueue, redis: Redis, keys: QueueKeys, config: Config) -> None:
        self._queue = queue
        self._redis = redis
        self._key = keys.mail
        self._outbox = Outbox()
        self._has_work = asyncio.Event()
        self.configure(config)
        queue.on_change.append(self._changed)

    def configure(self, config: Config) -> None:
        self._host = config[pool.FULL_HOSTNAME]
        self._failures = config[pool.LOG] / delivery.FILE_NAME
        self._domain = config[settings.EMAIL_DOMAIN]
        self._limits = MailLimits(
            config[settings.MAIL_DIGEST_JOBS],
            config[settings.MAIL_DIGEST_INTERVAL],
            config[settings.MAX_MAILS_PER_HOUR],
        )
        self._route = delivery.MailRoute(
            config[settings.MAIL],
            config[settings.SMTP_SERVER],
            config[settings.SMTP_STARTTLS],
            config[settings.MAIL_FROM],
        )

    async def run(self) -> None:
        stored = await persistently(partial(self._redis.hgetall, self._key))
        for text in stored.values():
            bundle = msgspec.convert(json.loads(text), NoticeBundle)
            self._outbox.bundles.setdefault(bundle.key, bundle)
        while True:
            self._has_work.clear()
            if not self._outbox.bundles:
                await self._has_work.wait()
            await asyncio.sleep(_POLL_SECONDS)
            await self._send_what_is_due()

    def _changed(self, jobs: list[Job], change: JobChange) -> None:
        for job in jobs_where(jobs, wants_mail) if change.events else ():
            self._note(job, change)

    def _note(self, job: Job, change: JobChange) -> None:
        cluster = job.cluster
        for notice in filter(None, (notice_of(event, job.ad) for event, _ in change.events)):
            names = recipients(job.ad.string("NotifyUser") or cluster.owner)
            for name in filter(is_address, names[:MAX_RECIPIENTS]):
                address = name if "@" in name else f"{name}@{self._domain}"
                about = (cluster.owner, address, cluster.id, cluster.size)
                self._store(self._outbox.add(notice, *about, time.time()))
                self._has_work.set()

    async def _send_what_is_due(self) -> None:
        while due := self._outbox.next_due(self._limits, self._is_over, time.time()):
            await self._queue.journal.stored()
            if not await self._deliver(due):
                self._outbox.failed(due, time.time())
                continue
            self._outbox.sent(due, time.time())
            for bundle in due.bundles:
                self._store(bundle)

    async def _deliver(self, due: DueMail) -> bool:
        """Send a mail, and say whether it is done with: sent, or given up."""
        try:
            mail = delivery.compose(due, self._host, await self._usage_summary(due))
            await in_own_thread(partial(delivery.send, mail, self._route))
        except (delivery.RejectedError, OSError) as error:
            age = time.time() - due.bundles[0].since
            dropped = isinstance(error, delivery.RejectedError) or age > _GIVE_UP_SECONDS
            log.warning("mail_failed", to=mail.recipient, error=str(error), dropped=dropped)
            failure = delivery.MailFailure(mail.recipient, time.time(), str(error), dropped)
            await self._record_outcome(mail, failure)
            return dropped
        except Exception as error:
            report_fault(error, cluster=due.bundles[0].cluster)
            return True
        log.info("mail_sent", to=mail.recipient, subject=mail.subject)
        await self._record_outcome(mail, None)
        return True

    async def _record_outcome(
        self, mail: delivery.Mail, failure: delivery.MailFailure | None
    ) -> None:
        try:
            await asyncio.to_thread(
                delivery.note_outcome, self._failures, mail.recipient, failure, time.time()
            )
        except OSError as error:
            log.warning("mail_outcome_not_noted", error=str(error))

    async def _usage_summary(self, due: DueMail) -> ClusterUsage | None:
        """Return a finished cluster's usage, for a recipient's last mail about it."""
        first = due.bundles[0]
        cluster = self._queue.index.clusters.get(first.cluster)
        if any(each.cluster != first.cluster for each in due.bundles):
            return None
        if cluster and not cluster.has_ended:
            return None
        if not self._outbox.is_last(due):
            return None
        try:
            return await cluster_usage(self._queue, first.cluster)
        except KunturError as error:
            log.warning("mail_without_summary", cluster=first.cluster, error=str(error))
            return None

    def _is_over(self, cluster_id: int) -> bool:
        """Whether nothing more will happen to the cluster unless someone acts."""
        cluster = self._queue.index.clusters.get(cluster_id)
        if cluster is None:
            return True
        resting = sum(cluster.counts[status] for status in (*FINAL, JobStatus.HELD))
        return resting == len(cluster.jobs)

    def _store(self, bundle: NoticeBundle) -> None:
        self._queue.journal.save_field(self._key, bundle.key, self._outbox.bundles.get(bundle.key))
