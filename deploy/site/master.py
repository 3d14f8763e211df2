"""`kuntur master`: the master of a shared pool's host, which also listens to the manager."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog

from ...shared.daemon.faults import report_fault
from ...shared.daemon.logs import configure_logging
from ...shared.daemon.runtime import end_tasks
from ...shared.errors import KunturError
from ..brokers.accounts import NEGOTIATOR
from ..home import PoolError, SiteHome, file_errors_explained
from ..master.control import end_services, live_status, read_status
from ..master.daemon import SystemdMaster, run_master
from .brokers import renew_certificate, servers_of
from .central_settings import refresh
from .host import prepare_host
from .records import HostRecord, Roster
from .remote_commands import OrderListener
from .shared_tokens import EnrolmentServer

_OOM_SCORE_ADJ = "-900"  # as for systemd's own vital services
_RETRY_SECONDS = 10

log = structlog.get_logger()


class SiteMaster(SystemdMaster):
    """Besides supervising, it takes the manager's orders. On the manager, it also enrols hosts."""

    def __init__(self, home: SiteHome, host: HostRecord) -> None:
        is_manager = NEGOTIATOR in host.roles
        servers = servers_of(home, Roster.read(home).brokers, _log_note) if is_manager else []

        def write_broker_files() -> None:
            if servers:
                with home.changing(_log_note):
                    renew_certificate(home)
                    for server in servers:
                        server.write_files(Roster.read(home).accounts)

        super().__init__(home, servers, host.daemons, write_broker_files)
        self._orders = OrderListener(home, host, self._supervisor.children.output_of)
        self._enrolment = EnrolmentServer(home, servers, _log_note) if is_manager else None
        self._listening: list[asyncio.Task[None]] = []

    async def _start(self) -> None:
        self._keep_running(self._orders.listen)
        await super()._start()
        if self._enrolment:
            self._keep_running(self._enrolment.listen)
            self._keep_running(self._enrolment.work)

    async def _stop(self, final: bool) -> None:
        await end_tasks(self._listening)
        await self._orders.finish()
        if self._enrolment:
            await self._enrolment.close()
        await super()._stop(final)

    def _keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        """No trouble with the manager or with a joining host is a reason to stop supervising."""

        async def repeat() -> None:
            logged = ""
            while True:
                try:
                    await work()
                except (KunturError, OSError) as error:
                    if str(error) != logged:
                        log.warning("task_failed", task=work.__qualname__, error=str(error))
                    logged = str(error)
                except Exception as error:
                    report_fault(error)
                await asyncio.sleep(_RETRY_SECONDS)

        self._listening.append(asyncio.create_task(repeat()))


def run_host_master(home: SiteHome) -> int:
    """Run this host's master in the foreground, and return its exit status."""
    configure_logging("master")
    try:
        with file_errors_explained():
            host = HostRecord.read(home)
            _refresh_settings(home, host)
    except PoolError as error:
        log.error("failed", error=str(error))
        return 1
    # Daemons and brokers inherit this. Agents give it up, so no job has it.
    with contextlib.suppress(OSError):  # a container may forbid it
        Path("/proc/self/oom_score_adj").write_text(_OOM_SCORE_ADJ)
    return run_master(home, lambda: _set_up_master(home, host), _refuse_second_master)


def _refresh_settings(home: SiteHome, host: HostRecord) -> None:
    """Fetch the central settings before any daemon starts, so that no job runs without them."""
    status = live_status(home)
    is_second = status and status.master.pid != os.getpid()
    if is_second or (NEGOTIATOR in host.roles and Roster.read(home).brokers.own_redis):
        return  # a manager's own Redis is not up yet
    try:
        with file_errors_explained():
            refresh(home, _log_note)
    except KunturError as error:
        log.error("central_settings_refused", error=str(error))


def _set_up_master(home: SiteHome, host: HostRecord) -> SiteMaster:
    prepare_host(home.load_config(), host)
    if status := read_status(home):
        end_services(status, keep_jobs=True)
    log.info("starting", host=host.name)
    return SiteMaster(home, host)


def _refuse_second_master() -> None:
    raise PoolError("This host's master is already running, or a backup or restore is.")


def _log_note(text: str) -> None:
    log.info("note", text=text)
