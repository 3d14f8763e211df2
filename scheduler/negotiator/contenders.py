"""Says how many jobs a submitter may take in one turn, without taking what is due to another."""

from collections.abc import Iterable

from .accountant import Accountant, AccountingGroup
from .ads import SubmitterName

_LEAST_QUOTA = 1e-30  # groups that have none share equally what all others leave

_Weights = dict[AccountingGroup, dict[SubmitterName, float]]


class Contenders:
    """The submitters that still compete in a cycle, and how fair share splits cores among them."""

    def __init__(self, accountant: Accountant, submitters: Iterable[SubmitterName]) -> None:
        self._accountant = accountant
        self._submitters = set(submitters)
        self._weights: _Weights = {}  # filled when first needed, which in most cycles is never
        self._scales: dict[AccountingGroup, float] = {}  # from a member's weight to their part

    @property
    def span_groups(self) -> bool:
        """Whether they are in several accounting groups."""
        return len(self._weights_by_group()) > 1

    def remove(self, submitter: SubmitterName) -> None:
        self._submitters.discard(submitter)
        self._scales.clear()
        if members := self._weights.get(group := self._accountant.group_of(submitter)):
            members.pop(submitter, None)
            if not members:
                del self._weights[group]

    def assured(self, submitter: SubmitterName, cores: int, supply: float) -> int:
        """Of `supply` further jobs of so many cores, those that fair share is sure to give them.

        It must be their turn. Each rival may be due a job at once, and the rest go by shares.
        """
        if (shared := supply - (len(self._submitters) - 1)) < 1:
            return 0
        accountant = self._accountant
        members = self._weights_by_group()[group := accountant.group_of(submitter)]
        if group not in self._scales:
            self._scales[group] = self._part_of(group) / sum(members.values())
        part = self._scales[group] * members[submitter]
        # Shares count cores, so rivals with one-core jobs are due several jobs for each of these.
        jobs = shared * part / (part + cores * (1 - part))
        # At their floor they lose their place in the order.
        to_floor = accountant.accounts[submitter].floor - accountant.in_use[submitter]
        return int(min(jobs, (to_floor - 1) // cores) if to_floor > 0 else jobs)

    def _weights_by_group(self) -> _Weights:
        if not self._weights:
            for submitter in self._submitters:
                members = self._weights.setdefault(self._accountant.group_of(submitter), {})
                members[submitter] = 1 / self._accountant.priority(submitter)
        return self._weights

    def _part_of(self, group: AccountingGroup) -> float:
        """The part of all cores that goes to a group's own users."""
        active, part = {each for other in self._weights for each in other.path}, 1.0
        quotas = (*(each.quota for each in group.path), group.own_quota)
        for parent, quota in zip((self._accountant.groups.root, *group.path), quotas, strict=True):
            rivals = [child.quota for child in parent.children if child in active]
            rivals += [parent.own_quota] if parent in self._weights else []
            part *= (quota or _LEAST_QUOTA) / sum(each or _LEAST_QUOTA for each in rivals)
        return part
