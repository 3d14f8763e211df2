"""All that the negotiator knows of the pool."""

from collections.abc import Iterator
from typing import TypeVar

from ...shared.daemon.faults import report_fault
from ...shared.job.charges import Limits
from .accounts import Account
from .candidates import Candidates
from .catalogue import Catalogue
from .criteria import question_of
from .gangs import GangRoom
from .limits import LimitBook
from .policy import Policy
from .reservations import Reservations
from .search_time import SearchTime
from .shares import Shares
from .supply import Supply
from .wants import Want, Wants

Item = TypeVar("Item")

# The CPU time that one user may take at a stretch.
_MATCHING_SECONDS = 1.0
_PLANNING_SECONDS = 2.0


class Pool:
    def __init__(self, policy: Policy, accounts: dict[str, Account]) -> None:
        self.policy = policy
        self.supply = Supply(policy.max_machine_cores)
        self.wants = Wants()
        self.shares = Shares(policy, accounts)
        self.limits = LimitBook(policy)
        self.reservations = Reservations(self.supply)
        self.gangs = GangRoom(self.supply, self.reservations)
        self.catalogue = Catalogue(self.supply.free)
        self.costly: set[Want] = set()  # whose schedds have not been told
        # Apart, so that planning uses up nobody's time for matching.
        self.matching_time = SearchTime(_MATCHING_SECONDS, self.costly)
        self.planning_time = SearchTime(_PLANNING_SECONDS, self.costly)
        self.backlog_time = SearchTime(_MATCHING_SECONDS, self.costly)
        self._candidates: dict[Want, Candidates] = {}

    def configure(self, policy: Policy) -> None:
        self.policy = self.limits.policy = policy
        self.supply.max_machine_cores = policy.max_machine_cores
        self.shares.configure(policy)
        for want in self.wants:
            want.question = None
        self.forget_answers()

    def forget_answers(self) -> None:
        """Answers may depend on the time, so they serve for one interval only."""
        self.catalogue.forget_kinds()
        self._candidates = {}

    def candidates(self, want: Want) -> Candidates:
        if want not in self._candidates:
            want.question = want.question or question_of(want.ad, self.policy.ranking)
            self._candidates[want] = Candidates(want.ad, want.question, self.catalogue)
        return self._candidates[want]

    def guarded(self, want: Want, work: Iterator[Item]) -> Iterator[Item]:
        """The fault boundary for one want: an error drops it until its schedd announces it again.

        Its jobs are not held, since a machine's ad may be the cause. `kuntur why` tells of it.
        """
        try:
            yield from work
        except Exception as error:
            job = "{}.{}".format(*want.demand.first)
            want.fault = report_fault(error, schedd=want.schedd, job=job)
            want.demand.waiting = 0
            self.forget_answers()  # they may be half recorded

    def settle(self, now: float) -> None:
        """Bring the accounts up to date with the cores that have changed hands."""
        supply = self.supply
        while supply.moved:
            submitter = supply.moved.pop()
            self.shares.hold(submitter, supply.cores[submitter], now)
        self.shares.resize(supply.size)

    def allows(self, want: Want, cores: int, limits: Limits) -> bool:
        """Whether ceilings, quotas and concurrency limits have room for one more of its jobs."""
        return cores <= self.shares.room(want.submitter) and self.limits.allows(limits)
