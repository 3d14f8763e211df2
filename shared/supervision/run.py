"""One life of a service's process."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable

import psutil
import structlog

from . import logfiles
from .children import Children
from .notifications import NotifySocket
from .processes import Process
from .service import ALIVE, READY, Service

_CHECKS_PER_SILENCE = 4
_STARTING_PROBE_SECONDS = 0.05

log = structlog.get_logger()


class Run:
    def __init__(
        self, service: Service, children: Children, silence: float, on_ready: Callable[[], None]
    ) -> None:
        """Start the process, which is taken to hang after `silence` seconds without a word."""
        self.service = service
        self.ready_at: float | None = None
        self._silence = silence
        self._on_ready = on_ready
        self._quiet = 0.0
        self._has_spoken = False  # until then it may not be handling signals
        self._reload_pending = False
        self._log_start = logfiles.size(service.log)
        self._socket = NotifySocket(self._notified)
        variables = {
            "NOTIFY_SOCKET": self._socket.address,
            "WATCHDOG_USEC": str(int(silence * 1e6)),
        }
        try:
            pid, self._status = children.start(service, {} if service.probe else variables)
        except OSError:
            self._socket.close()
            raise
        self.process = Process.of(pid)

    async def watch(self) -> str:
        """Wait for the process to end, killing it if it hangs, and say how it ended."""
        probing = asyncio.create_task(self._probe())
        try:
            hung = await self._hangs()
            if hung:
                _continue_descendants(self.process.pid)
                self.process.send(signal.SIGKILL)
            await asyncio.wait([self._status])
        finally:
            probing.cancel()
            self._socket.close()
        if hung:
            return f"gave no sign of life for {self._quiet:g} s"
        status = self._status.result()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def last_words(self) -> str:
        return logfiles.last_words(self.service.log, self._log_start)

    def reload(self) -> None:
        self._reload_pending = self.service.reloads and not self._has_spoken
        if self.service.reloads and self._has_spoken:
            self.process.send(signal.SIGHUP)

    async def stop(self, patience: float, final: bool) -> None:
        if self._has_spoken:
            self.process.send(self.service.stop_signal if final else signal.SIGTERM)
            self.process.send(signal.SIGCONT)
            await asyncio.wait([self._status], timeout=patience)
            if not self._status.done():
                log.warning("process_lingered", process=self.service.label, seconds=patience)
        self.process.send(signal.SIGKILL)
        await asyncio.wait([self._status], timeout=patience)

    async def _hangs(self) -> bool:
        # Counting checks instead of reading a clock blames no one for the supervisor's own pause.
        step = self._silence / _CHECKS_PER_SILENCE
        starting = max(self._silence, self.service.start_seconds)
        while self._quiet <= (starting if self.ready_at is None else self._silence):
            await asyncio.wait([self._status], timeout=step)
            if self._status.done():
                return False
            self._quiet += step
        return True

    async def _probe(self) -> None:
        while self.service.probe:
            self._hear(await self.service.probe())
            step = self._silence / _CHECKS_PER_SILENCE
            await asyncio.sleep(_STARTING_PROBE_SECONDS if self.ready_at is None else step)

    def _notified(self, pid: int, line: str) -> None:
        if pid == self.process.pid:
            self._hear(line)

    def _hear(self, line: str) -> None:
        if line not in (READY, ALIVE):
            return
        self._quiet = 0
        self._has_spoken = True
        if self._reload_pending:
            self.reload()
        if line == READY and self.ready_at is None:
            self.ready_at = time.monotonic()
            self._on_ready()


def _continue_descendants(pid: int) -> None:
    """Erlang's helpers have sessions of their own. They leave after it, but not while stopped."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.resume()
