"""Records each job's queue variables in its ad, for `kuntur results` and `kuntur why`."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ..classad import Attributes
from ..job.queue_variables import MAX_VARIABLES, NAMES, VALUES, encode
from ..job.submission import Cluster
from ..macros import MacroError, masking
from .macro_table import SubmitTable, macro_name
from .queue_statement import QueueStatement

_COUNTERS = ("Step", "Row", "ItemIndex")


class VariableRecorder:
    """Records the variables of one queue statement's jobs."""

    def __init__(
        self,
        queue: QueueStatement,
        table: SubmitTable,
        counted: Collection[str],
        macros: Sequence[str],
    ) -> None:
        """`counted` names the built-in counters that the description has not given other values.

        `macros` are recorded too, as if they were the queue statement's variables.
        """
        used = {*table.references(), *(["step"] if queue.variables and queue.steps > 1 else [])}
        counters = [name for name in _COUNTERS if name.lower() in used.intersection(counted)]
        by_key = {name.lower(): name for name in (*map(macro_name, macros), *queue.variables)}
        names = [*list(by_key.values())[:MAX_VARIABLES], *counters]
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
        values = [self._table.variables.get(key, "$") for key in self._keys]  # a macro is looked up
        if "$" in (joined := "".join(values)) or not joined.isascii():
            values = list(map(self._as_used, self._keys))
        job[VALUES] = encode(values)

    def _as_used(self, key: str) -> str:
        table = self._table
        if key in table.variables:
            written, is_used = table.variables[key], key in table.variables_read
        else:
            macro = table.definition(key)
            written, is_used = (macro.value, True) if macro else ("", False)
        # A second draw would not give the number that the job got.
        if is_used and "$RANDOM_" not in written.upper():
            with suppress(MacroError):  # in a macro that the description never read
                return masking.unmask(table.lookup(key) or "")
        return masking.unmask(written)
