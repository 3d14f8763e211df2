"""A daemon's life: `python -m PACKAGE CREDENTIALS_FILE`, until a signal ends it.

SIGTERM ends the daemon alone, as for a restart: agents and their jobs live on. SIGQUIT is final:
the daemon ends its jobs and agents too. SIGHUP reads the configuration again.
"""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any

import structlog

from ..brokers.credentials import Credentials
from ..classad import functions  # noqa: F401 (else loaded on first use, perhaps with no descriptor)
from ..config import Config, load_config
from ..config.settings.pool import LOG_LEVEL
from ..errors import KunturError
from ..system.process_title import set_process_title
from .folders import secure_folders
from .logs import configure_logging, set_log_level
from .notify import notify, watchdog_seconds

# The field in which every line of a daemon's log names it.
_NAMED_AS = {"schedd": "schedd", "shadow": "schedd", "startd": "machine"}

log = structlog.get_logger()


class Daemon:
    """A running daemon's configuration, credentials, background tasks and signal handling."""

    def __init__(self, kind: str, credentials: Credentials) -> None:
        self.kind = kind
        self.credentials = credentials
        self.config = self._read_config()
        self.final = False  # whether SIGQUIT is what stops it
        self._reconfigure: list[Callable[[Config], None]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self._serving = False
        self._main: asyncio.Future[None] | None = None
        self._failed = False

    async def serve(self) -> None:
        """Say that the daemon is ready, and return when it should stop."""
        self._serving = True
        notify("READY=1")
        log.info("ready", name=self.credentials.name)
        await self._stopping.wait()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` in the background. If it raises, the daemon exits and is started afresh."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def on_reconfig(self, apply: Callable[[Config], None]) -> None:
        self._reconfigure.append(apply)

    async def run(self, main: Callable[["Daemon"], Awaitable[None]]) -> int:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stop, False)
        loop.add_signal_handler(signal.SIGINT, self.stop, True)
        loop.add_signal_handler(signal.SIGQUIT, self.stop, True)
        loop.add_signal_handler(signal.SIGHUP, self._reconfig)
        loop.set_exception_handler(self._callback_failed)
        if seconds := watchdog_seconds():
            self.spawn(_show_signs_of_life(seconds / 4))
        self._main = asyncio.ensure_future(main(self))
        self._main.add_done_callback(self._task_done)
        await asyncio.wait([self._main])
        status = int(self._failed)
        await end_tasks(task for task in asyncio.all_tasks() if task is not asyncio.current_task())
        return status

    def _read_config(self) -> Config:
        config = load_config(subsystem=self.kind.upper())
        config.check()
        set_log_level(config[LOG_LEVEL])
        return config

    def _reconfig(self) -> None:
        try:
            config = self._read_config()
            for apply in self._reconfigure:
                apply(config)
        except KunturError as error:
            log.error("reconfig_refused", error=str(error))
        else:
            self.config = config
            log.info("reconfigured")

    def stop(self, final: bool) -> None:
        """End the daemon, as SIGQUIT does with `final` and SIGTERM does without."""
        self.final |= final
        notify("STOPPING=1")
        self._stopping.set()
        if not self._serving and self._main is not None:
            self._main.cancel()

    def _task_done(self, task: "asyncio.Future[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _callback_failed(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "handle" in context and error and not isinstance(error, OSError):
            self._fail(error)
        else:
            log.warning("event_loop_trouble", message=context["message"], error=repr(error))

    def _fail(self, error: BaseException) -> None:
        # Its state may be half changed, and a restart rebuilds it from what is stored.
        if isinstance(error, KunturError):
            log.error("failed", error=str(error))
        else:
            log.error("crashed", exc_info=error)
        self._failed = True
        if self._main is not None:
            self._main.cancel()


async def _show_signs_of_life(seconds: float) -> None:
    while True:
        notify("WATCHDOG=1")
        await asyncio.sleep(seconds)


def run_daemon(kind: str, main: Callable[[Daemon], Awaitable[None]]) -> None:
    """`main` sets the daemon up, awaits `Daemon.serve`, and tidies up."""
    configure_logging(kind)
    try:
        daemon = Daemon(kind, Credentials.read(Path(sys.argv[1])))
        secure_folders(daemon.config)
    except KunturError as error:
        log.error("failed", error=str(error))
        sys.exit(1)
    field = _NAMED_AS.get(kind)
    set_process_title(kind, *([daemon.credentials.name] if field else []))
    if field:
        structlog.contextvars.bind_contextvars(**{field: daemon.credentials.name})
    sys.exit(asyncio.run(daemon.run(main)))


_REPEAT_SECONDS = 1


async def end_tasks(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks until they have ended: a wait that is just finishing can swallow a cancel."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=_REPEAT_SECONDS)
