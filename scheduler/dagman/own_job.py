"""DAGMan's own job, whose ad shows the DAG's progress and takes new limits from its owner."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from ...shared.classad import ClassAd, literal
from ...shared.client import NoPoolError, Schedd, Selection
from ...shared.client.browsing import GRAPH_ATTRIBUTE
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from .graph import DagError
from .states import Limits

Result = TypeVar("Result")

RETRY_SECONDS = 0.2

_LIMITS = [
    f"DAGMan_Max{name}" for name in ("Jobs", "Idle", "PreScripts", "PostScripts", "HoldScripts")
]


def persistently(call: Callable[[], Result]) -> Result:
    """Wait for a schedd that is away, however long it takes."""
    while True:
        try:
            return call()
        except NoPoolError:
            time.sleep(RETRY_SECONDS)


class OwnJob:
    def __init__(self, schedd: Schedd, job: JobId) -> None:
        self.id = job
        self._schedd = schedd
        self._selection = Selection(jobs=[job])
        self._published: Mapping[str, int] = {}
        ads = persistently(lambda: list(schedd.query(self._selection)))
        if not ads:
            raise DagError(f"CONDOR_ID names the job {job}, which is not in the queue")
        self.ad = ads[0]

    @property
    def is_removed(self) -> bool:
        return self.ad.integer("JobStatus") == JobStatus.REMOVED

    @property
    def unheard_exit_code(self) -> int | None:
        """The result of a run that ended its work, but was killed before it could exit."""
        has_exited = "ExitCode" in self.ad and not self.ad.boolean("ExitBySignal")
        code = self.ad.integer("DAG_ExitCode", -1)
        return None if code < 0 or (has_exited and self.ad.integer("ExitCode", -1) >= 0) else code

    def refresh(self) -> None:
        """A job that is gone was forced out of the queue."""
        gone = ClassAd({"JobStatus": str(JobStatus.REMOVED.value)})
        for latest in list(self._schedd.query(self._selection, ["JobStatus", *_LIMITS])) or [gone]:
            self.ad.update(latest.attributes())

    def limits(self, defaults: Limits) -> Limits:
        return Limits._make(map(self.ad.integer, _LIMITS, defaults))

    def publish_start(self, limits: Limits, graph_file: str) -> None:
        fresh = {"DAG_ExitCode": -1, GRAPH_ATTRIBUTE: graph_file}
        self._edit({**dict(zip(_LIMITS, limits, strict=True)), **fresh})

    def publish(self, attributes: Mapping[str, int]) -> None:
        if attributes != self._published:
            self._edit({**attributes, "DAG_AdUpdateTime": int(time.time())})
            self._published = attributes

    def _edit(self, attributes: Mapping[str, object]) -> None:
        self._schedd.edit(
            self._selection, {name: literal(each) for name, each in attributes.items()}
        )
