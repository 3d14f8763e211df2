"""The interface that each universe implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ...shared.agent.client import Agent
from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.job.execution import CannotStartError
from ...shared.job.status import HoldCode
from ...shared.protocol.reports import NodeContact
from ..staging.layout import FileLayout


class PlacedJob(NamedTuple):
    """A job with its slot, its folders and its agent: what a universe needs to launch it."""

    job: ClassAd
    slot: ClassAd
    layout: FileLayout
    scratch: str
    agent: Agent
    has_image: bool = False  # whether its processes are to be restored, not started
    contact: NodeContact | None = None  # if it is a gang's node
    peers: Sequence[NodeContact] = ()  # the gang's nodes, from `GangReady`


def launch_error(reason: str) -> CannotStartError:
    """The error that holds a job which its universe could not start."""
    return CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)


class UniverseWrapper(ABC):
    """Starts the jobs of one universe through a program of the machine's, such as its JVM."""

    @abstractmethod
    def handles(self, job: ClassAd) -> bool:
        """Whether the job is of this universe."""

    @abstractmethod
    async def probe(self, config: Config) -> dict[str, object]:
        """Find what its jobs need, and say what to advertise. May raise ProbeError."""

    @abstractmethod
    def wrap(self, launch: Launch, run: PlacedJob, config: Config) -> Launch:
        """What to start in place of the job's own program. May raise CannotStartError."""

    async def startup_failure(self, run: PlacedJob, ended: JobExit) -> str | None:
        """Why the job itself never ran, if the exit was its wrapper's own."""
        return None
