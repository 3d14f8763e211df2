"""What a cluster's waiting jobs should ask for, from what their siblings have needed."""

import math

_REMEMBERED = 100
_OUTLIERS = 0.05  # these are cheaper to run twice than to size every job for
_HEADROOM = 1.25
_ENOUGH_SUCCESSES = 3
_LEAST_STEP_MIB = 128  # as machines hand it out
# Each change regroups the waiting jobs, so a small saving is not worth one.
_WORTHWHILE = 0.8
_BEFORE_RESTART = -1


class Estimate:
    def __init__(self, request: int, *, is_learned: bool = False) -> None:
        """Sizes are in MiB. A request that an earlier schedd learned counts as one job's need."""
        self.request = request
        self._needs = {_BEFORE_RESTART: request} if is_learned else {}  # by ProcId, oldest first
        self._successes = 0

    def succeeded(self, proc: int, peak: int) -> None:
        self._successes += 1
        need = self._note(proc, math.ceil(peak * _HEADROOM))
        # The first jobs to finish tend to be the smallest.
        cautious = need if self._successes >= _ENOUGH_SUCCESSES else 2 * need
        if need > self.request:
            self.request = need
        elif cautious <= self.request * _WORTHWHILE:
            self.request = cautious

    def outgrew(self, proc: int, next_request: int) -> None:
        """The job's next request stands for its need until its peak is known."""
        self.request = max(self.request, self._note(proc, next_request))

    def forget(self, proc: int) -> None:
        """No request would do for this job, so it says nothing of its siblings."""
        self._needs.pop(proc, None)

    def _note(self, proc: int, need: int) -> int:
        """Returns what would do for all but the outliers."""
        self.forget(proc)
        self._needs[proc] = need
        if len(self._needs) > _REMEMBERED:
            del self._needs[next(iter(self._needs))]
        needs = sorted(self._needs.values())
        return _rounded_up(needs[-1 - int(len(needs) * _OUTLIERS)])


def _rounded_up(size: int) -> int:
    """To one of eight steps between two powers of two."""
    step = max(_LEAST_STEP_MIB, 2 ** size.bit_length() // 16)
    return max(1, math.ceil(size / step)) * step
