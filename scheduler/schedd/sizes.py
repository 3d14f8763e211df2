"""How much the queued jobs' ads take, in the schedd's memory and again in Redis."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from .job import QueuedCluster


class SizeLimits(NamedTuple):
    """The most that the queue may hold, in MiB."""

    per_owner: int
    in_all: int


class QueueSizes:
    """Bytes by owner and by cluster. Jobs count from when they are staged until they leave."""

    def __init__(self) -> None:
        self.by_owner: Counter[str] = Counter()
        self._total = 0
        self._by_cluster: dict[int, tuple[str, int]] = {}

    def add(self, cluster: QueuedCluster, size: int) -> None:
        owner, before = self._by_cluster.get(cluster.id, (cluster.owner, 0))
        self._by_cluster[cluster.id] = owner, before + size
        self.by_owner[owner] += size
        self._total += size

    def drop(self, cluster_id: int) -> None:
        if entry := self._by_cluster.pop(cluster_id, None):
            self.by_owner[entry[0]] -= entry[1]
            self._total -= entry[1]

    def objection(self, growth: Mapping[str, int], limits: SizeLimits) -> str:
        """Against so many more bytes for each of some owners; empty if there is room."""
        for owner, more in growth.items():
            if more > 0 and self.by_owner[owner] + more > limits.per_owner * 2**20:
                return (
                    f"The ads of {owner}'s queued jobs would take over {limits.per_owner} MiB "
                    "(MAX_QUEUE_MB_PER_OWNER). Let some jobs finish, or put large values in files."
                )
        more = sum(growth.values())
        if more > 0 and self._total + more > limits.in_all * 2**20:
            return (
                f"The ads of all queued jobs would take over {limits.in_all} MiB (MAX_QUEUE_MB). "
                "Try again when some jobs have finished."
            )
        return ""
