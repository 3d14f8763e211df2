"""What a universe is to the starter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ...shared.agent.client import Agent
from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.protocol.gangs import Contact
from ..staging import Layout


class Run(NamedTuple):
    """A job in its place on the machine."""

    job: ClassAd
    slot: ClassAd
    layout: Layout
    scratch: str
    agent: Agent
    has_image: bool = False  # whether its processes are to be restored, not started
    contact: Contact | None = None  # if it is a gang's node
    peers: Sequence[Contact] = ()  # as in `Begin`


class Universe(ABC):
    @abstractmethod
    def takes(self, job: ClassAd) -> bool:
        """Whether the job is of this universe."""

    @abstractmethod
    async def probe(self, config: Config) -> dict[str, object]:
        """Find what its jobs need, and say what to advertise. May raise ProbeError."""

    @abstractmethod
    def wrap(self, launch: Launch, run: Run, config: Config) -> Launch:
        """What to start in place of the job's own program. May raise CannotStartError."""

    async def startup_failure(self, run: Run, ended: JobExit) -> str | None:
        """Why the job itself never ran, if the exit was its wrapper's own."""
        return None
