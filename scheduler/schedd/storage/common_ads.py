"""Lets like clusters store their attributes once: each has only what differs from a *common ad*.

A workflow submits thousands of clusters that differ in a few values. Clusters are alike if they
have one owner and the same attribute names, and most of their text is the same. A common ad never
changes, so no change to one cluster reaches another.
"""

from dataclasses import dataclass

from ....shared.classad import Attributes
from ..jobs import QueuedCluster, size_of

_MAX_CANDIDATES = 256
_MAX_CANDIDATE_BYTES = 2**17


@dataclass(eq=False, slots=True)
class CommonAd:
    """The ad with which some cluster was submitted. It is in Redis while others use it."""

    id: int  # of that cluster
    attributes: Attributes
    users: int = 0

    def differences(self, attributes: Attributes) -> Attributes:
        own = self.attributes
        return {name: text for name, text in attributes.items() if own[name] != text}


class CommonAds:
    """Finds a common ad for each new cluster, and counts the clusters that use each."""

    def __init__(self) -> None:
        self.by_cluster: dict[int, CommonAd] = {}
        # By owner and attribute names, the least recently used first.
        self._candidates: dict[tuple[str, tuple[str, ...]], CommonAd] = {}

    def share(self, cluster: QueuedCluster) -> tuple[CommonAd | None, Attributes]:
        """Return the common ad that a new cluster uses, if any, and what else it must store."""
        attributes, kind = cluster.ad.own(), (cluster.owner, cluster.ad.own_names())
        size = size_of(attributes)
        if common := self._candidates.pop(kind, None):
            differences = common.differences(attributes)
            if size_of(differences) <= size // 2:
                self._candidates[kind] = common
                self.use(cluster.id, common)
                return common, differences
        if size <= _MAX_CANDIDATE_BYTES:
            self._candidates[kind] = CommonAd(cluster.id, attributes)
            if len(self._candidates) > _MAX_CANDIDATES:
                del self._candidates[next(iter(self._candidates))]
        return None, attributes

    def use(self, cluster_id: int, common: CommonAd) -> None:
        self.by_cluster[cluster_id] = common
        common.users += 1
