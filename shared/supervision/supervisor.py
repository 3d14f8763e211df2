"""Starts a set of services, keeps them running, and stops them in order."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog

from ..errors import KunturError
from .children import Children
from .run import Run
from .service import Policy, Service

log = structlog.get_logger()


class StartError(KunturError):
    """A service did not get as far as being ready."""

    def __init__(self, service: Service, how: str, last_words: str = "") -> None:
        quoted = "".join(f"\n    {line}" for line in last_words.splitlines())
        super().__init__(
            f"{service.label} {how}{':' if quoted else '.'}{quoted}\nIts log is {service.log}"
        )


class Supervisor:
    def __init__(
        self, services: Sequence[Service], policy: Policy, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when a process starts, becomes ready or ends."""
        self.services = services
        self.policy = policy
        self.runs: dict[str, Run] = {}  # by label
        self.repairs: dict[str, str] = {}  # the latest, by label
        self._on_change = on_change
        self._children = Children()
        self._keepers: list[asyncio.Task[None]] = []
        self._was_ready = {service.label: asyncio.Event() for service in services}
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping = False

    async def start(self, patience: float, insist: bool = True) -> None:
        """Return when every service is ready. Until then none is restarted: its end is an error.

        Unless told to `insist`, it also returns after `patience`, and goes on keeping them all.
        """
        self._keepers = [asyncio.create_task(self._keep(service)) for service in self.services]
        await asyncio.wait([self._started], timeout=patience)
        if not self._started.done() and not insist:
            self._started.set_result(None)
        if not self._started.done():
            late = next(each for each in self.services if not self._was_ready[each.label].is_set())
            run = self.runs.get(late.label)
            how = f"was not ready after {patience:g} s"
            raise StartError(late, how, run.last_words() if run else "")
        self._started.result()

    def reload(self, policy: Policy) -> None:
        self.policy = policy
        for run in self.runs.values():
            run.reload()

    async def stop(self, final: bool = True) -> None:
        self._stopping = True
        for order in sorted({service.stop_order for service in self.services}):
            runs = [run for run in self.runs.values() if run.service.stop_order == order]
            await asyncio.gather(*(run.stop(self.policy.stop_seconds, final) for run in runs))
        for keeper in self._keepers:
            keeper.cancel()

    async def kill_descendants(self) -> None:
        """End the services and whatever they started, and restart none."""
        self._stopping = True
        await self._children.kill_all()

    async def _keep(self, service: Service) -> None:
        for label in service.after:
            await self._was_ready[label].wait()
        delay = None
        while not self._stopping:
            how, run = await self._run_once(service)
            if run and run.ready_at is None and not self._stopping:
                try:
                    if await self._repair(service):
                        continue
                except (KunturError, OSError) as failure:
                    how += f", and cannot be repaired ({failure})"
            if self._stopping:
                return
            if not self._started.done():
                self._stopping = True
                error = StartError(service, how, run.last_words() if run else "")
                self._started.set_exception(error)
                return
            served = time.monotonic() - run.ready_at if run and run.ready_at else None
            delay = self.policy.restart_delay(delay, served)
            log.warning("process_ended", process=service.label, how=how, restart_in=delay)
            await asyncio.sleep(delay)

    async def _repair(self, service: Service) -> bool:
        done = await asyncio.to_thread(service.repair) if service.repair else ""
        if done:
            log.warning("process_repaired", process=service.label, repair=done)
            self.repairs[service.label] = done
        return bool(done)

    async def _run_once(self, service: Service) -> tuple[str, Run | None]:
        silence = self.policy.silence_seconds
        try:
            run = Run(service, self._children, silence, lambda: self._became_ready(service))
        except OSError as error:
            return f"could not be started ({error})", None
        log.info("process_started", process=service.label, pid=run.process.pid)
        self.runs[service.label] = run
        self._on_change()
        how = await run.watch()
        del self.runs[service.label]
        self._on_change()
        return how, run

    def _became_ready(self, service: Service) -> None:
        log.info("process_ready", process=service.label)
        self._was_ready[service.label].set()
        if not self._started.done() and all(each.is_set() for each in self._was_ready.values()):
            self._started.set_result(None)
        self._on_change()
