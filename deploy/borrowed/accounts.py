"""Borrowed workers' broker accounts, which are made on demand and expire when they go unused.

Each has a file, WORKER.grant, in its source's folder. The brokers are made to agree with those.
"""

import asyncio
import contextlib
import time
from pathlib import Path

import structlog
from redis.asyncio import Redis

from ...shared.brokers import keys
from ...shared.brokers.credentials import BrokerUrl, Credentials, HostPort
from ...shared.brokers.keys import MachineKeys
from ...shared.brokers.redis_link import OUTAGES
from ...shared.collector.machines import announce_end, withdraw
from ...shared.daemon.processes import Process
from ..brokers.accounts import MACHINE, NEGOTIATOR, BrokerAccount, credentials_of, new_account
from ..brokers.rabbitmq import LocalRabbitAccounts
from ..brokers.redis import RedisAccounts
from ..home import ADMIN, Home, PoolError, read_record, write_record
from ..master.control import read_status
from ..personal.lifecycle import PoolPlan
from .records import WorkerGrant

# A grant's file has one of these suffixes. With the last two, its accounts are to be deleted.
_VALID, _DISMISSED, _EXPIRED = ".grant", ".dismissed", ".expired"
_POLL_SECONDS = 0.1

log = structlog.get_logger()


class WorkerAccounts:
    """The accounts of all of a pool's borrowed workers."""

    def __init__(self, home: Home, redis: Redis) -> None:
        self._home = home
        self._redis = redis
        self._plan = PoolPlan.read(home)
        admin, other = (Credentials.read(home.credentials(each)) for each in (ADMIN, NEGOTIATOR))
        self.local_urls = BrokerUrl.parse(other.collector), BrokerUrl.parse(other.amqp)
        self._brokers = (
            RedisAccounts(admin.collector, admin.authority, save=False),
            LocalRabbitAccounts(home.rabbitmq, self._plan.programs.rabbitmq),
        )
        self._changing = asyncio.Lock()
        self._informed: list[Process | None] = []  # the brokers that have all the accounts
        self._used: dict[str, float] = {}  # by machine: when it last beat, or was renewed
        self.advertising: set[str] = set()

    def machines(self, source: str = "*") -> list[str]:
        return [path.stem for path in self._files(_VALID, source)]

    def has_any(self, source: str) -> bool:
        """Whether the brokers may still have an account of this source."""
        return any(self._files(suffix, source) for suffix in (_VALID, _DISMISSED, _EXPIRED))

    def grant_file(self, source: str, machine: str) -> Path:
        return self._home.sources / source / f"{machine}{_VALID}"

    async def admit(self, source: str, machine: str, settings: str, scratch: str) -> WorkerGrant:
        """Make a machine's accounts and queues. One that has them keeps its password."""
        while self._ready_brokers() is None:  # noqa: ASYNC110 (only a file says so)
            await asyncio.sleep(_POLL_SECONDS)
        async with self._changing:
            await self._delete_ended()  # which may have the same name
            path = self.grant_file(source, machine)
            account = _account_in(path) or new_account(MACHINE, machine)
            urls, authority = list(self.local_urls), ""
            if listen := self._plan.listen:
                urls = [
                    url._replace(servers=(HostPort(listen.name, url.servers[0].port),))
                    for url in urls
                ]
                authority = self._home.trusted.read_text()
            grant = WorkerGrant(
                credentials_of(account, urls[0], urls[1]), authority, settings, scratch
            )
            # Stored first, so that no crash leaves an account that nobody knows of.
            write_record(path, grant)
            self.renew(machine)
            await self._add([account])
        log.info("worker_admitted", source=source, machine=machine)
        return grant

    def renew(self, machine: str) -> None:
        self._used[machine] = time.monotonic()

    async def end(self, source: str, machines: list[str], are_gone: bool) -> None:
        """Delete machines' accounts, now or later. Unless they `are_gone`, their leases hold."""
        async with self._changing:
            for machine in machines:
                self._end(self.grant_file(source, machine), _DISMISSED if are_gone else _EXPIRED)
            with contextlib.suppress(PoolError, *OUTAGES):
                await self._delete_ended()

    async def maintain(self, lifetime: float) -> None:
        """Expire unused accounts, and give a broker that has restarted the others again."""
        async with self._changing:
            await self._expire(lifetime)
            if (brokers := self._ready_brokers()) is None:
                return
            await self._delete_ended()
            if brokers != self._informed:
                await self._add([each for p in self._files(_VALID) if (each := _account_in(p))])
                self._informed = brokers
            elif machines := self.machines():  # `kuntur flock` rewrites the set
                await self._redis.sadd(keys.MACHINES, *machines)

    def _ready_brokers(self) -> list[Process | None] | None:
        """The brokers' processes, unless one of them is still starting."""
        status = read_status(self._home)
        entries = [e for e in status.entries if e.kind in ("redis", "rabbitmq")] if status else []
        return [e.process for e in entries] if all(e.ready for e in entries) else None

    async def _expire(self, lifetime: float) -> None:
        paths, now = self._files(_VALID), time.monotonic()
        async with self._redis.pipeline(transaction=False) as commands:
            for path in paths:
                commands.exists(MachineKeys(path.stem).ad)
            answers = await commands.execute()
        self.advertising = {path.stem for path, ad in zip(paths, answers, strict=True) if ad}
        self._used.update(dict.fromkeys(self.advertising, now))
        for path in paths:
            if now - self._used.setdefault(path.stem, now) > lifetime:
                self._end(path, _EXPIRED)

    def _end(self, path: Path, suffix: str) -> None:
        self._used.pop(path.stem, None)
        self.advertising.discard(path.stem)
        with contextlib.suppress(FileNotFoundError):
            path.rename(path.with_suffix(suffix))

    async def _add(self, accounts: list[BrokerAccount]) -> None:
        if accounts:
            for broker in self._brokers:
                await broker.change([], accounts)
            await self._redis.sadd(keys.MACHINES, *(account.name for account in accounts))

    async def _delete_ended(self) -> None:
        if not (paths := self._files(_DISMISSED) + self._files(_EXPIRED)):
            return
        for broker in self._brokers:
            await broker.change([new_account(MACHINE, path.stem) for path in paths], [])
        for path in paths:
            await self._redis.srem(keys.MACHINES, path.stem)
            await withdraw(self._redis, path.stem)
            # A machine that has only fallen silent may still run jobs, until their leases end.
            if path.suffix == _DISMISSED:
                await announce_end(self._redis, path.stem)
            path.unlink()
            log.info("worker_ended", machine=path.stem, how=path.suffix[1:])

    def _files(self, suffix: str, source: str = "*") -> list[Path]:
        return sorted(self._home.sources.glob(f"{source}/*{suffix}"))


def _account_in(path: Path) -> BrokerAccount | None:
    """None if the file is missing or damaged. Such an account can only expire."""
    with contextlib.suppress(PoolError):
        if grant := read_record(path, WorkerGrant):
            url = BrokerUrl.parse(grant.credentials.collector)
            return BrokerAccount(url.user, MACHINE, grant.credentials.name, url.password)
    return None
