"""A personal pool's master: `python -m kuntur.cli.pool.master HOME`, started by `kuntur up`.

SIGHUP is passed on to the daemons. SIGTERM stops the pool.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import structlog

from ...shared.agent.stopping import stop_all
from ...shared.brokers.addresses import machine_of
from ...shared.config.settings import pool as settings
from ...shared.daemon.logs import configure_logging
from ...shared.errors import KunturError
from ...shared.supervision import logfiles
from ...shared.supervision.processes import Process
from ...shared.supervision.service import Policy, Service
from ...shared.supervision.supervisor import Supervisor
from .brokers import PrivateBrokers
from .home import Home, file_errors_explained
from .plan import Plan
from .status import Entry, Phase, Status

_MODULES = {
    "schedd": "kuntur.scheduler.schedd",
    "shadow": "kuntur.scheduler.shadow",
    "negotiator": "kuntur.scheduler.negotiator",
    "startd": "kuntur.worker.startd",
}
# A startd reports its evicted jobs to the shadow, which hands them to the schedd.
_STOP_ORDER = {"startd": 0, "negotiator": 0, "shadow": 1, "schedd": 2}
_START_SECONDS = 300
_CHORE_SECONDS = 2

log = structlog.get_logger()


class Master:
    def __init__(self, home: Home, plan: Plan) -> None:
        config = home.load_config()
        self._home = home
        self._logs = config[settings.LOG]
        self._run_folder = config[settings.RUN]
        self._brokers = PrivateBrokers(home, plan.programs, plan.machines, plan.schedds)
        services = self._brokers.services(self._logs)
        services += [self._daemon(*each, len(plan.machines) > 1) for each in plan.daemons]
        self._supervisor = Supervisor(services, Policy.from_config(config), self._publish)
        self._process = Process.of(os.getpid())
        self._phase: Phase = "starting"
        self._reconfigs = 0
        self._failure = ""

    async def run(self) -> int:
        serving = asyncio.create_task(self._serve())
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, serving.cancel)
        loop.add_signal_handler(signal.SIGHUP, self._reconfig)
        try:
            await serving
        except asyncio.CancelledError:
            log.info("stopping")
        except KunturError as error:
            log.error("failed", error=str(error))
            self._failure = str(error)
        finally:
            await self._stop()
        return int(bool(self._failure))

    def _daemon(self, kind: str, account: str, several_machines: bool) -> Service:
        machine = machine_of(account)
        label = f"{kind}.{machine}" if machine and several_machines else kind
        credentials = self._home.credentials(account)
        return Service(
            kind=kind,
            label=label,
            # -P keeps files in the working directory from standing in for modules.
            command=[sys.executable, "-P", "-m", _MODULES[kind], str(credentials)],
            environment=self._home.environment(),
            folder=self._home.path,
            log=self._logs / f"{label}.log",
            stop_signal=signal.SIGQUIT,
            stop_order=_STOP_ORDER[kind],
            reloads=True,
            after=["redis"],
        )

    async def _serve(self) -> None:
        with file_errors_explained():
            self._status().write(self._home)
            self._brokers.write_files()
        await self._supervisor.start(_START_SECONDS)
        self._enter("running")
        # With its folder deleted, no command could reach the pool or stop it.
        while self._home.status.exists():
            self._rotate_logs()
            await asyncio.sleep(_CHORE_SECONDS)
        log.warning("stopping", reason=f"{self._home.status} is gone")

    async def _stop(self) -> None:
        self._enter("stopping")
        try:
            await self._supervisor.stop()
            await asyncio.to_thread(stop_all, self._run_folder)
        except (KunturError, OSError) as error:
            log.warning("agents_not_stopped", error=str(error))
        finally:
            await self._supervisor.kill_descendants()
        log.info("stopped")

    def _reconfig(self) -> None:
        try:
            self._supervisor.reload(Policy.from_config(self._home.load_config()))
        except KunturError as error:
            log.error("reconfig_refused", error=str(error))
        self._reconfigs += 1
        self._publish()

    def _rotate_logs(self) -> None:
        for path in [self._logs / "master.log", *(each.log for each in self._supervisor.services)]:
            try:
                logfiles.rotate(path, self._supervisor.policy.log_bytes)
            except OSError as error:
                log.warning("log_not_rotated", path=str(path), error=error.strerror)

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._publish()

    def _publish(self) -> None:
        try:
            if self._home.status.exists():
                self._status().write(self._home)
        except OSError as error:  # a full disk is no reason to stop supervising
            log.warning("status_not_written", error=error.strerror)

    def _status(self) -> Status:
        entries = []
        for service in self._supervisor.services:
            run = self._supervisor.runs.get(service.label)
            process, ready = (run.process, run.ready_at is not None) if run else (None, False)
            entries.append(Entry(service.kind, service.label, process, ready, service.stop_order))
        return Status(
            self._process,
            self._phase,
            entries,
            self._reconfigs,
            self._failure,
            str(self._run_folder),
        )


async def _main(home: Home) -> int:
    try:
        master = Master(home, Plan.from_json(home.plan.read_text()))
    except KunturError as error:
        log.error("failed", error=str(error))
        return 1
    return await master.run()


if __name__ == "__main__":
    configure_logging("master")
    sys.exit(asyncio.run(_main(Home(Path(sys.argv[1])))))
