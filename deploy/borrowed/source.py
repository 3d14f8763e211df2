"""What a source of workers must do, and what the daemon gives it to work with."""

import re
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import structlog
from redis.asyncio import Redis

from ...shared.brokers.credentials import HostPort
from ...shared.classad import Attributes
from ...shared.client.text import terminal_text
from ...shared.collector.sources import SourceState, SourceStatus
from ...shared.config import Config
from ...shared.config.settings import pool
from .accounts import WorkerAccounts
from .records import SourceRecord, WorkerGrant

_MAX_TEXT_CHARACTERS = 2000

log = structlog.get_logger()


class SourceDriver(Protocol):
    """Gets workers from one place. It is made with a `SourceContext`."""

    async def run(self) -> None:
        """Keep workers running until cancelled. After an error it is called again, with back-off.

        Its workers may have outlived an earlier daemon, so it begins by finding them again.
        """

    async def stop(self) -> None:
        """End its workers, as the pool goes down or the source is removed. `run` has ended."""


class SourceContext:
    """One source's view of the pool."""

    def __init__(
        self,
        record: SourceRecord,
        folder: Path,
        config: Config,
        redis: Redis,
        accounts: WorkerAccounts,
        on_report: Callable[[], None],
    ) -> None:
        self.name, self.kind, self.options = record.name, record.kind, record.options
        self.folder = folder  # for the source's own files too
        self.config = config
        self.redis = redis
        self._accounts = accounts
        self._on_report = on_report
        self.state: SourceState = "starting"
        self._text = "starting"
        self.slot: Attributes = {}  # see `SourceStatus`

    def report(self, state: SourceState, text: str) -> None:
        """Say how it is doing, in words for users. They may quote another host's."""
        text = terminal_text(text[:_MAX_TEXT_CHARACTERS].encode(errors="replace"))
        if (state, text) != (self.state, self._text):
            log.info("source_reported", source=self.name, state=state, text=text)
            self.state, self._text = state, text
            self._on_report()

    def status(self) -> SourceStatus:
        advertising = len(self._accounts.advertising.intersection(self.workers()))
        return SourceStatus(self.name, self.kind, self.state, self._text, advertising, self.slot)

    def workers(self) -> list[str]:
        """The names of its machines that have credentials."""
        return self._accounts.machines(self.name)

    async def admit(self, machine: str = "", settings: str = "", scratch: str = "") -> WorkerGrant:
        """Give a machine credentials, or a new one without a name. `settings` is condor_config."""
        machine = machine or f"{self.name}-{secrets.token_hex(3)}"
        own_host = re.escape(self.config[pool.FULL_HOSTNAME])
        if re.fullmatch(rf"(?i)(worker\d+\.)?{own_host}", machine):  # as the pool's own workers
            machine += ".borrowed"
        common = {
            # No job may take the worker's files for those of the submit host.
            pool.FILESYSTEM_DOMAIN: f"{machine}.borrowed",
            pool.SCHEDD_NAME: self.config[pool.SCHEDD_NAME],  # which may then drain it
            pool.CONDOR_HOST: self.config[pool.CONDOR_HOST],
            pool.LOG_LEVEL: self.config[pool.LOG_LEVEL],
        }
        lines = "".join(f"{setting.name} = {value}\n" for setting, value in common.items())
        return await self._accounts.admit(self.name, machine, lines + settings, scratch)

    def grant_file(self, machine: str) -> Path:
        """A file with the machine's grant, which only the pool's user can read."""
        return self._accounts.grant_file(self.name, machine)

    def renew(self, machine: str) -> None:
        """Keep the credentials of a machine that is not advertising from expiring."""
        self._accounts.renew(machine)

    async def dismiss(self, machine: str) -> None:
        """End the credentials of a machine that is gone for certain. Its jobs run again at once."""
        await self._accounts.end(self.name, [machine], are_gone=True)

    def brokers(self) -> list[HostPort]:
        """Where Redis and RabbitMQ listen on loopback."""
        return [url.servers[0] for url in self._accounts.local_urls]


def worker_command(grant_file: Path) -> list[str]:
    """Runs a worker on a host that has this installation of Kuntur, and can read the file."""
    return [sys.executable, "-P", "-m", f"{__package__}.worker", str(grant_file)]
