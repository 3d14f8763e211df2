"""The master of a shared pool's host. It runs in the foreground, and answers to systemd.

SIGTERM, which a restart sends, leaves jobs running for the next master's daemons to adopt.
"""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path

import structlog

from ...shared.daemon.logs import configure_logging
from ...shared.daemon.notify import notify
from ...shared.errors import KunturError
from ...shared.supervision.relay import Relay
from ..pool.accounts import NEGOTIATOR
from ..pool.home import PoolError, file_errors_explained, locked
from ..pool.leftovers import end_services
from ..pool.mastering import Master
from ..pool.status import read_status
from .home import SiteHome
from .installing import prepare_host
from .own_brokers import renew_certificate, servers_of
from .records import Host, Roster

# A host whose manager is down must still finish booting.
_START_SECONDS = 90
_RELAY_SECONDS = 0.5
_OOM_SCORE_ADJ = "-900"  # as for systemd's own vital services

log = structlog.get_logger()


class SiteMaster(Master):
    def __init__(self, home: SiteHome, host: Host) -> None:
        self._site = home
        is_manager = NEGOTIATOR in host.roles
        self._servers = servers_of(home, Roster.read(home).brokers, _say) if is_manager else []
        super().__init__(home, self._servers, host.daemons, self._write_broker_files)
        self._relays = {each.log: Relay(each.log, each.label) for each in self._supervisor.services}

    async def run(self) -> int:
        attending = asyncio.create_task(self._attend())
        try:
            return await super().run()
        finally:
            attending.cancel()
            self._relay()

    def _ends_jobs(self, cause: signal.Signals | None) -> bool:
        return cause in (signal.SIGQUIT, signal.SIGINT)

    def _write_broker_files(self) -> None:
        if self._servers:
            with self._site.turn(_say):
                renew_certificate(self._site)
                for server in self._servers:
                    server.write_files(Roster.read(self._site).accounts)

    async def _start(self) -> None:
        await self._supervisor.start(_START_SECONDS, insist=False)
        notify("READY=1")

    async def _stop(self, final: bool) -> None:
        notify("STOPPING=1")
        await super()._stop(final)

    def _publish(self) -> None:
        super()._publish()
        late = ", ".join(entry.label for entry in self._status().entries if not entry.ready)
        notify(f"STATUS=Not ready: {late}" if late else "STATUS=Ready")

    def _rotate(self, path: Path) -> None:
        relay = self._relays.get(path)
        if relay:
            relay.pass_on(sys.stderr)
        super()._rotate(path)

    async def _attend(self) -> None:
        while True:
            notify("WATCHDOG=1")
            self._relay()
            await asyncio.sleep(_RELAY_SECONDS)

    def _relay(self) -> None:
        for relay in self._relays.values():
            relay.pass_on(sys.stderr)


def run_master(home: SiteHome) -> int:
    configure_logging("master")
    # Daemons and brokers inherit this. Agents give it up, so no job has it.
    with contextlib.suppress(OSError):  # a container may forbid it
        Path("/proc/self/oom_score_adj").write_text(_OOM_SCORE_ADJ)
    try:
        with file_errors_explained():
            return _take_over(home, Host.read(home))
    except KunturError as error:
        log.error("failed", error=str(error))
        return 1


def _take_over(home: SiteHome, host: Host) -> int:
    home.master_lock.touch(0o600)
    with locked(home.master_lock, _refuse_second):
        prepare_host(home.load_config(), host)
        if status := read_status(home):
            end_services(status, keep_jobs=True)
        log.info("starting", host=host.name)
        return asyncio.run(_serve(home, host))


async def _serve(home: SiteHome, host: Host) -> int:
    return await SiteMaster(home, host).run()


def _refuse_second() -> None:
    raise PoolError("This host's master is already running, or a backup or restore is.")


def _say(text: str) -> None:
    log.info("note", text=text)
