"""Whether a slot may pass from one job to the next of its kind without a round in between."""

from functools import partial

from ...shared.job.guests import guest_name
from .pool import Pool
from .shares import NEXT_CORE
from .sites import sites_of
from .supply import MachineView
from .wants import Want, by_submitter

Suitability = dict[tuple[Want, MachineView], bool]


def may_have_backlog(want: Want) -> bool:
    """Not if each match must be made for its slot, or counted against a limit."""
    is_plain = not (want.nodes or want.demand.expands or "ConcurrencyLimits" in want.ad)
    return is_plain and guest_name(want.schedd) is None


class Precedence:
    """It may only if a round would give the slot to that kind again. Serves for one moment."""

    def __init__(self, pool: Pool, suitability: Suitability, now: float) -> None:
        """`suitability` is filled in, and may serve for an interval."""
        self._pool = pool
        self._suitability = suitability
        self._now = now
        self._queues = by_submitter(want for want in pool.wants if want.idle > 0)
        self._rivals: dict[Want, list[Want]] = {}
        for submitter in self._queues:
            pool.shares.open(submitter, now)

    def objection(self, want: Want, machine: MachineView, slot: str, first: tuple[int, int]) -> str:
        """Against the want's jobs from `first` on, which may be older than any at its schedd."""
        pool, urgency = self._pool, (-want.demand.priority, first)
        pool.shares.open(want.submitter, self._now)
        if pool.shares.room(want.submitter) < 0:
            return "its user is over a ceiling or a quota"
        if any(pool.reservations.keeps(machine, name) for name in (slot, *machine.available)):
            return "the machine is being kept for another job"
        for rival in self._rivals_of(want):
            is_ahead = rival.submitter != want.submitter or rival.urgency < urgency
            if is_ahead and self._could_run(rival, machine):
                return "a job that comes before it is waiting"
        is_suited = self._could_run(want, machine, is_rival=False)
        return "" if is_suited else "the machine no longer suits it"

    def is_next(self, want: Want, machine: MachineView) -> bool:
        """Whether the want's jobs that are still at their schedd come before all others there."""
        return not any(self._could_run(rival, machine) for rival in self._rivals_of(want))

    def _rivals_of(self, want: Want) -> list[Want]:
        if want not in self._rivals:
            self._rivals[want] = [
                rival
                for submitter, queue in self._queues.items()
                for rival in self._ahead(want, submitter, queue)
                if self._pool.allows(rival, self._cores_gained(rival, want), rival.limits())
            ]
        return self._rivals[want]

    def _ahead(self, want: Want, submitter: str, queue: list[Want]) -> list[Want]:
        if submitter == want.submitter:
            return [other for other in queue if other.urgency < want.urgency]
        # The two stand as they would once the job has left its slot.
        shares = self._pool.shares
        is_due = shares.precedes(submitter, NEXT_CORE, want.submitter, NEXT_CORE - want.cores)
        return queue if is_due else []

    def _cores_gained(self, rival: Want, want: Want) -> int:
        """A quota that is used up has room again for what a job under it leaves."""
        paths = (self._pool.shares.group_of(each.submitter).path for each in (rival, want))
        shares_quota = rival.submitter == want.submitter or set(next(paths)) & set(next(paths))
        return rival.cores - want.cores if shares_quota else rival.cores

    def _could_run(self, want: Want, machine: MachineView, *, is_rival: bool = True) -> bool:
        """If the jobs there made room. Unless that is known not to be so, it could."""
        if (want, machine) not in self._suitability:
            sites = list(sites_of(machine, self._now))
            if want.nodes or not sites:
                return True
            fits = (site.fit_without(want.ad, site.occupants) for site in sites)
            suits = self._pool.backlog_time.call(want, partial(any, fits), self._now)
            if suits is None:  # a user whose jobs are costly must not stop others' backlogs
                return not is_rival
            self._suitability[want, machine] = suits
        return self._suitability[want, machine]
