"""A machine's universes: what it can offer, and the launch that each job gets."""

import asyncio
from collections.abc import Callable

import structlog

from ...shared.agent.types import JobExit, Launch
from ...shared.classad import Attributes, ClassAd, literal
from ...shared.classad.memo import Memo
from ...shared.config import Config
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import CannotStartError
from ..probes.running import ProbeError
from .container import Container
from .device_variables import device_variables
from .java import Java
from .parallel import launched_universes, node_variables, own_host
from .standard import Standard
from .universe import Run, Universe

log = structlog.get_logger()


class Universes:
    def __init__(self, config: Config) -> None:
        self._all: list[Universe] = [Standard(), Java(), Container(), *launched_universes()]
        self._stale = asyncio.Event()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._needs_of = Memo(self._needs)
        self.own_host = own_host(config)  # for a gang's other nodes
        self._stale.set()

    async def keep_probing(self, advertise: Callable[[Attributes], None]) -> None:
        """Probe after each configuration. Other jobs start meanwhile."""
        offers: dict[Universe, dict[str, object]] = {}
        while await self._stale.wait():
            self._stale.clear()
            for universe in self._all:
                offers[universe] = await self._offer(universe)
                advertise({key: literal(each[key]) for each in offers.values() for key in each})

    def wrap(self, launch: Launch, run: Run) -> Launch:
        universe, variables = self._needs_of(run.job, run.slot)
        if variables or run.peers:
            launch = launch._replace(env=launch.env | variables | node_variables(run))
        return universe.wrap(launch, run, self._config) if universe else launch

    async def check_exit(self, run: Run, ended: JobExit) -> None:
        """Raises CannotStartError if the wrapper never got as far as the job."""
        universe, _ = self._needs_of(run.job, run.slot)
        if universe and (reason := await universe.startup_failure(run, ended)):
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)

    def _needs(self, job: ClassAd, slot: ClassAd) -> tuple[Universe | None, dict[str, str]]:
        universe = next((universe for universe in self._all if universe.takes(job)), None)
        return universe, device_variables(job, slot, self._config)

    async def _offer(self, universe: Universe) -> dict[str, object]:
        try:
            return await universe.probe(self._config)
        except (ProbeError, OSError) as error:
            log.warning("universe_not_offered", universe=type(universe).__name__, error=str(error))
            return {}
