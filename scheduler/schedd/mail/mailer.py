"""The post: a notice is stored with the change that caused it, and sent apart from it."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from functools import partial

import msgspec
import structlog
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.config import Config
from ....shared.config.settings import mail as settings
from ....shared.config.settings import pool
from ....shared.daemon.faults import report_fault
from ....shared.errors import KunturError
from ....shared.job.consumption import Consumption
from ....shared.job.recipients import MAX_RECIPIENTS, is_address, recipients
from ....shared.job.status import JobStatus
from ..clerk import Clerk
from ..consumption import consumption_of
from ..job import Job
from ..lifecycle.change import FINAL, Change
from .failures import FILE_NAME, Failure, note_outcome
from .notices import notice_of
from .outbox import Bundle, Letter, Outbox, Pace
from .sending import RejectedError, Route, send
from .wording import Mail, compose

_LOOK_SECONDS = 1
_GIVE_UP_SECONDS = 24 * 3600

log = structlog.get_logger()


class Mailer:
    def __init__(self, clerk: Clerk, redis: Redis, keys: QueueKeys, config: Config) -> None:
        self._clerk = clerk
        self._redis = redis
        self._key = keys.mail
        self._outbox = Outbox()
        self._has_work = asyncio.Event()
        self.configure(config)
        clerk.on_change.append(self._note)

    def configure(self, config: Config) -> None:
        self._host = config[pool.FULL_HOSTNAME]
        self._failures = config[pool.LOG] / FILE_NAME
        self._domain = config[settings.EMAIL_DOMAIN]
        self._pace = Pace(
            config[settings.MAIL_DIGEST_JOBS],
            config[settings.MAIL_DIGEST_INTERVAL],
            config[settings.MAX_MAILS_PER_HOUR],
        )
        self._route = Route(
            config[settings.MAIL],
            config[settings.SMTP_SERVER],
            config[settings.SMTP_STARTTLS],
            config[settings.MAIL_FROM],
        )

    async def run(self) -> None:
        stored = await persistently(partial(self._redis.hgetall, self._key))
        for text in stored.values():
            bundle = msgspec.convert(json.loads(text), Bundle)
            self._outbox.bundles.setdefault(bundle.key, bundle)
        while True:
            self._has_work.clear()
            if not self._outbox.bundles:
                await self._has_work.wait()
            await asyncio.sleep(_LOOK_SECONDS)
            await self._send_what_is_due()

    def _note(self, job: Job, change: Change) -> None:
        if not change.events or job.ad.find("jobnotification") in (None, "0"):
            return
        cluster = job.cluster
        for notice in filter(None, (notice_of(event, job.ad) for event, _ in change.events)):
            names = recipients(job.ad.string("NotifyUser") or cluster.owner)
            for name in filter(is_address, names[:MAX_RECIPIENTS]):
                address = name if "@" in name else f"{name}@{self._domain}"
                self._store(
                    self._outbox.add(
                        notice, cluster.owner, address, cluster.id, cluster.size, time.time()
                    )
                )
                self._has_work.set()

    async def _send_what_is_due(self) -> None:
        while letter := self._outbox.next_letter(self._pace, self._is_over, time.time()):
            await self._clerk.journal.stored()
            if not await self._deliver(letter):
                self._outbox.failed(letter, time.time())
                continue
            self._outbox.sent(letter, time.time())
            for bundle in letter.bundles:
                self._store(bundle)

    async def _deliver(self, letter: Letter) -> bool:
        """Whether the letter is done with, one way or the other."""
        try:
            mail = compose(letter, self._host, await self._consumption(letter))
            await _send_in_background(mail, self._route)
        except (RejectedError, OSError) as error:
            age = time.time() - letter.bundles[0].since
            dropped = isinstance(error, RejectedError) or age > _GIVE_UP_SECONDS
            log.warning("mail_failed", to=mail.recipient, error=str(error), dropped=dropped)
            await self._tell_doctor(mail, Failure(mail.recipient, time.time(), str(error), dropped))
            return dropped
        except Exception as error:
            report_fault(error, cluster=letter.bundles[0].cluster)
            return True
        log.info("mail_sent", to=mail.recipient, subject=mail.subject)
        await self._tell_doctor(mail, None)
        return True

    async def _tell_doctor(self, mail: Mail, failure: Failure | None) -> None:
        try:
            await asyncio.to_thread(
                note_outcome, self._failures, mail.recipient, failure, time.time()
            )
        except OSError as error:
            log.warning("mail_outcome_not_noted", error=str(error))

    async def _consumption(self, letter: Letter) -> Consumption | None:
        """For a recipient's last letter about a finished cluster."""
        first = letter.bundles[0]
        cluster = self._clerk.queue.clusters.get(first.cluster)
        if any(each.cluster != first.cluster for each in letter.bundles):
            return None
        if cluster and (
            cluster.unborn or sum(cluster.counts[s] for s in FINAL) < len(cluster.jobs)
        ):
            return None
        if not self._outbox.is_last(letter):
            return None
        try:
            return await consumption_of(self._clerk, first.cluster)
        except KunturError as error:
            log.warning("mail_without_summary", cluster=first.cluster, error=str(error))
            return None

    def _is_over(self, cluster_id: int) -> bool:
        """Whether nothing more will happen to the cluster unless someone acts."""
        cluster = self._clerk.queue.clusters.get(cluster_id)
        if cluster is None:
            return True
        resting = sum(cluster.counts[status] for status in (*FINAL, JobStatus.HELD))
        return resting == len(cluster.jobs)

    def _store(self, bundle: Bundle) -> None:
        if bundle.key in self._outbox.bundles:
            text = json.dumps(msgspec.to_builtins(bundle))
            self._clerk.journal.write(["HSET", self._key, bundle.key, text])
        else:
            self._clerk.journal.write(["HDEL", self._key, bundle.key])


async def _send_in_background(mail: Mail, route: Route) -> None:
    """In a thread that the schedd's exit does not wait for, as it would for an executor's."""
    outcome: Future[None] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                send(mail, route)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=work, name="mail", daemon=True).start()
    await asyncio.wrap_future(outcome)
