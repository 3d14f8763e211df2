"""A pool's own Redis, as a service for the master."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from redis.asyncio import Redis
from redis.exceptions import BusyLoadingError

from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.brokers.urls import BrokerUrl
from ...shared.supervision.service import ALIVE, READY, Service
from .accounts import BROKER_CONFIG, MEMBER_SETS, Account, redis_acl
from .home import write_private
from .hosting import AFTER_DAEMONS, IDENTITY_FILE, LOOPBACK, Hosting
from .redis_repair import repair


class RedisServer:
    def __init__(
        self,
        folder: Path,
        program: str,
        hosting: Hosting,
        admin_url: str,
        authority: str,
        members: Callable[[], Sequence[Account]],
    ) -> None:
        self._folder = folder
        self._program = program
        self._hosting = hosting
        self._port = str(BrokerUrl.parse(admin_url).servers[0].port)
        self._redis = connect_redis(admin_url, authority)
        self._members = members
        self._enrolled = False

    def write_files(self, accounts: Sequence[Account]) -> None:
        self._hosting.prepare(self._folder)
        write_private(self._folder / "redis.conf", (BROKER_CONFIG / "redis.conf").read_text())
        self.write_accounts(accounts)

    def write_accounts(self, accounts: Sequence[Account]) -> None:
        write_private(self._folder / "users.acl", redis_acl(accounts))

    def services(self, logs: Path) -> list[Service]:
        service = Service(
            kind="redis",
            label="redis",
            command=[self._program, "redis.conf", *self._listening(), "--aclfile", "users.acl"],
            environment={"LANG": "C"},
            folder=self._folder,
            log=logs / "redis.log",
            stop_order=AFTER_DAEMONS,
            probe=self._probe,
            repair=partial(repair, self._folder),
            user=self._hosting.user,
        )
        return [service]

    def _listening(self) -> list[str]:
        if not self._hosting.identity:
            return ["--bind", LOOPBACK, "--port", self._port]
        return [
            *("--port", "0", "--tls-port", self._port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", IDENTITY_FILE, "--tls-key-file", IDENTITY_FILE),
        ]

    async def _probe(self) -> str:
        """Redis is ready once it knows the pool's members."""
        try:
            await self._redis.ping()
            if not self._enrolled:
                await list_members(self._redis, self._members())
                self._enrolled = True
        except BusyLoadingError:
            return ALIVE
        except OUTAGES:
            return ""
        return READY


async def list_members(redis: Redis, accounts: Sequence[Account]) -> None:
    """Make the sets of the pool's machines and schedds agree with its accounts."""
    async with redis.pipeline() as commands:
        for role, key in MEMBER_SETS.items():
            commands.delete(key)
            if names := [account.name for account in accounts if account.role == role]:
                commands.sadd(key, *names)
        await commands.execute()
