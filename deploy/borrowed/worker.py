"""A borrowed worker: `python -m kuntur.deploy.borrowed.worker GRANT_FILE`.

It runs a startd as an ordinary user, in a folder of its own, and leaves nothing behind. It ends
on SIGTERM and the like, or when the startd decides to, as when its pool is gone.
"""

import asyncio
import contextlib
import fcntl
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from ...shared.agent.lifecycle import stop_all
from ...shared.agent.process.folders import remove_tree
from ...shared.config.settings import pool
from ...shared.daemon.logs import configure_logging
from ...shared.errors import KunturError
from ...shared.system.process_title import set_process_title
from ..home import Home, PoolError, file_errors_explained, make_folders, read_record, write_private
from ..master import logfiles
from ..master.supervisor import ChildProcesses, Service, ServiceProcess, SupervisionPolicy
from .records import WorkerGrant

_DEFAULTS = "LOCAL_DIR = $(CONFIG_ROOT)\nSTARTD_NOPOOL_SHUTDOWN = 60\n"
_ROTATE_SECONDS = 10
# `sbatch --signal` usually warns of the end with one of the last two.
_STOP_SIGNALS = "SIGTERM SIGINT SIGQUIT SIGHUP SIGUSR1 SIGUSR2"

log = structlog.get_logger()


class BorrowedWorker:
    """Keeps a startd running in a folder, and at the end removes its processes and that folder."""

    def __init__(self, folder: Path, on_ready: Callable[[], None] = lambda: None) -> None:
        self._home = Home(folder.absolute())
        self._on_ready = on_ready
        self._children = ChildProcesses()
        self._grant: WorkerGrant | None = None
        self._startd: ServiceProcess | None = None
        self._is_stopping = False
        self._changed = asyncio.Event()
        for name in _STOP_SIGNALS.split():
            asyncio.get_running_loop().add_signal_handler(signal.Signals[name], self.stop)

    @property
    def is_ready(self) -> bool:
        return bool(self._startd and self._startd.ready_at and not self._changed.is_set())

    @property
    def startd_pid(self) -> int | None:
        return self._startd.process.pid if self._startd else None

    def use(self, grant: WorkerGrant) -> None:
        """Start the startd. With another grant than before, restart it, which keeps its jobs."""
        if grant != self._grant:
            self._grant = grant
            self._changed.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._changed.set()

    async def run(self) -> None:
        """Return when the worker has ended. Raises KunturError if its startd cannot start."""
        run_folder = self._home.path / "run"
        try:
            await self._changed.wait()
            delay = None
            while self._grant and not self._is_stopping:
                self._changed.clear()
                with file_errors_explained():
                    service, policy, run_folder = self._prepare(self._grant)
                startd = self._startd = ServiceProcess(
                    service, self._children, policy.silence_seconds, self._on_ready
                )
                how = await self._watch(startd, policy)
                self._startd = None
                if self._changed.is_set():
                    continue
                if startd.ready_at is None:
                    raise PoolError(f"The worker's startd {how}: {startd.last_error()}")
                if startd.exit_status == 0:
                    return
                delay = policy.restart_delay(delay, time.monotonic() - startd.ready_at)
                log.warning("process_ended", process="startd", how=how, restart_in=delay)
                await self._await_change(delay)
        finally:
            with contextlib.suppress(KunturError, OSError):
                await asyncio.to_thread(stop_all, run_folder)
            await self._children.kill_all()
            remove_tree(str(self._home.path))

    def _prepare(self, grant: WorkerGrant) -> tuple[Service, SupervisionPolicy, Path]:
        home, name = self._home, grant.credentials.name
        set_process_title("master", name)
        write_private(home.trusted, grant.authority)
        authority = str(home.trusted) if grant.authority else ""
        credentials = msgspec.structs.replace(grant.credentials, authority=authority)
        write_private(home.credentials(name), msgspec.json.encode(credentials).decode())
        write_private(home.config, _DEFAULTS + grant.settings)
        config = home.load_config()
        make_folders(config)
        service = Service(
            kind="startd",
            label="startd",
            command=[
                *(sys.executable, "-P", "-m", f"{__package__}.startd"),
                str(home.credentials(name)),
            ],
            environment=home.environment(),
            folder=home.path,
            log=config[pool.LOG] / "startd.log",
            stop_signal=signal.SIGQUIT,
        )
        return service, SupervisionPolicy.from_config(config), config[pool.RUN]

    async def _watch(self, startd: ServiceProcess, policy: SupervisionPolicy) -> str:
        """Wait for the startd to end, or end it after a change. Returns how it ended."""
        ended = asyncio.create_task(startd.watch())
        while not (ended.done() or self._changed.is_set()):
            await self._await_change(_ROTATE_SECONDS, ended)
            with contextlib.suppress(OSError):
                logfiles.rotate(startd.service.log, policy.log_bytes)
        if not ended.done():
            await startd.stop(policy.stop_seconds, final=self._is_stopping)
        return await ended

    async def _await_change(self, seconds: float, *others: asyncio.Task[str]) -> None:
        changed = asyncio.create_task(self._changed.wait())
        await asyncio.wait([changed, *others], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        changed.cancel()


def make_folder(scratch: Path) -> Path:
    """Make a folder for this process, and delete those of workers that were killed outright.

    A worker locks its folder before it writes there. Hosts may share `scratch` but not their
    locks, so each looks only at the folders that have its name.
    """
    prefix = f"kuntur-{socket.gethostname().partition('.')[0]}-"
    for earlier in scratch.glob(f"{prefix}????????"):
        with contextlib.suppress(OSError):
            if earlier.lstat().st_uid == os.geteuid() and Home(earlier).config.exists():
                os.close(_lock(earlier))
                remove_tree(str(earlier))
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=scratch))
    with contextlib.suppress(OSError):  # where there are no locks, nothing is deleted either
        _lock(folder)
    return folder


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


async def main(grant_file: Path) -> None:
    with file_errors_explained():
        if (grant := read_record(grant_file, WorkerGrant)) is None:
            raise PoolError(
                f"There is no {grant_file}. The worker's credentials have ended, "
                "or this host does not share that folder with the pool."
            )
        folder = make_folder(Path(os.path.expandvars(grant.scratch) or tempfile.gettempdir()))
    worker = BorrowedWorker(folder)
    worker.use(grant)
    await worker.run()


if __name__ == "__main__":
    configure_logging("master")
    try:
        asyncio.run(main(Path(sys.argv[1])))
    except KunturError as error:
        sys.exit(str(error))
