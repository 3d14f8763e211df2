"""Records each job's queue variables in its ad, for `kuntur results` and `kuntur why`."""

from collections.abc import Collection

from ..classad import Attributes
from ..job.queue_variables import MAX_VARIABLES, NAMES, VALUES, encode
from ..job.submission import Cluster
from ..macros import masking
from .macro_table import SubmitTable
from .queue_statement import QueueStatement

_COUNTERS = ("Step", "Row", "ItemIndex")


class VariableRecorder:
    """Records the variables of one queue statement's jobs."""

    def __init__(self, queue: QueueStatement, table: SubmitTable, counted: Collection[str]) -> None:
        """`counted` names the built-in counters that the description has not given other values."""
        used = {*table.references(), *(["step"] if queue.variables and queue.steps > 1 else [])}
        counters = [name for name in _COUNTERS if name.lower() in used.intersection(counted)]
        names = [*queue.variables[:MAX_VARIABLES], *counters]
        self._table = table
        self._keys = [name.lower() for name in names]
        self._names = encode([name.removeprefix("MY.") for name in names])

    def record(self, cluster: Cluster, job: Attributes) -> None:
        """Add the table's current variables to a job that has just joined its cluster."""
        if not self._keys:
            return
        if len(cluster.jobs) == 1:
            cluster.ad[NAMES] = self._names
        elif cluster.ad.get(NAMES) == self._names:
            job.pop(NAMES, None)
        else:
            job[NAMES] = self._names
        values = [self._table.variables[key] for key in self._keys]
        if "$" in (joined := "".join(values)) or not joined.isascii():
            values = list(map(self._as_used, self._keys))
        job[VALUES] = encode(values)

    def _as_used(self, key: str) -> str:
        table = self._table
        # Only a variable that the description has read is known to expand without an error.
        text = table.lookup(key) if key in table.variables_read else table.variables[key]
        return masking.unmask(text or "")
