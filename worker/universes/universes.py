"""Finds which universes a machine can offer, and wraps each job's launch in its own."""

import asyncio
from collections.abc import Callable

import structlog

from ...shared.agent.types import JobExit, Launch
from ...shared.attempt.job_wrapper import through_wrapper
from ...shared.classad import Attributes, ClassAd, literal
from ...shared.classad.memo import Memo
from ...shared.config import Config
from ...shared.config.settings.site_policy import USER_JOB_WRAPPER
from ...shared.config.settings.universes import MPIRUN, PVM
from ..probes.programs import ProbeError
from ..probes.transfer_plugins import probe_plugins
from .container import Container
from .device_variables import device_variables
from .java import Java
from .parallel import Launched, node_variables, own_host
from .standard import Standard
from .wrapper import PlacedJob, UniverseWrapper, launch_error

log = structlog.get_logger()


class Universes:
    """All the universes of one machine."""

    def __init__(self, config: Config) -> None:
        mpi = Launched("mpi", MPIRUN, "orted", "prted")  # of Open MPI 4 and 5
        self._all = [Standard(), Java(), Container(), mpi, Launched("pvm", PVM, "pvmd")]
        self._stale = asyncio.Event()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self.job_wrapper = config[USER_JOB_WRAPPER]
        self._needs_of = Memo(self._needs)
        self.own_host = own_host(config)  # for a gang's other nodes
        self._stale.set()

    async def probe_forever(self, advertise: Callable[[Attributes], None]) -> None:
        """Probe after each configuration. Other jobs start meanwhile."""
        offers: dict[UniverseWrapper | None, dict[str, object]] = {}
        while await self._stale.wait():
            self._stale.clear()
            for universe in [None, *self._all]:
                offers[universe] = await self._offer(universe)
                advertise({key: literal(each[key]) for each in offers.values() for key in each})

    def wrap(self, launch: Launch, run: PlacedJob) -> Launch:
        universe, variables = self._needs_of(run.job, run.slot)
        if variables or run.peers:
            launch = launch._replace(env=launch.env | variables | node_variables(run))
        launch = universe.wrap(launch, run, self._config) if universe else launch
        return through_wrapper(launch, self.job_wrapper, run.scratch)

    async def check_exit(self, run: PlacedJob, ended: JobExit) -> None:
        """Raises CannotStartError if the wrapper never got as far as the job."""
        universe, _ = self._needs_of(run.job, run.slot)
        if universe and (reason := await universe.startup_failure(run, ended)):
            raise launch_error(reason)

    def _needs(self, job: ClassAd, slot: ClassAd) -> tuple[UniverseWrapper | None, dict[str, str]]:
        universe = next((universe for universe in self._all if universe.handles(job)), None)
        return universe, device_variables(job, slot, self._config)

    async def _offer(self, universe: UniverseWrapper | None) -> dict[str, object]:
        """With None, the transfer plug-ins, which serve every universe."""
        if universe is None:
            return await probe_plugins(self._config)
        try:
            return await universe.probe(self._config)
        except (ProbeError, OSError) as error:
            log.warning("universe_not_offered", universe=type(universe).__name__, error=str(error))
            return {}
