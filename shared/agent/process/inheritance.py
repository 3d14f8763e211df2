"""What a job inherits from the agent: its folder, limits, score for the OOM killer and cgroups.

Running code between fork and exec would cost a full fork. So the agent takes these on itself, for
the moment of the spawn. Between two spawns in a row it changes only what differs.
"""

import contextlib
import os
import resource
import threading
import traceback
from collections.abc import Sequence
from typing import Self

from ..types import SpawnError

_SELF = b"0"
_lock = threading.Lock()  # most of these belong to the whole process
_oom_score: tuple[int, int] | None = None  # the file of the agent's own adjustment, and its value


def open_oom_score() -> None:
    """Call this early: /proc/self closes to an agent that changes its user."""
    global _oom_score
    with contextlib.suppress(OSError):
        file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        # The daemons' protection ends here. What root writes is also the least that a job can set.
        own = max(0, int(os.read(file, 16)))
        os.write(file, b"%d" % own)
        _oom_score = file, own


class Inheritance:
    """A block in which one thread may take on jobs' settings. At its end all are undone."""

    def __init__(self) -> None:
        self._own_limits: dict[int, tuple[int, int]] = {}
        self._limits: dict[int, int | None] = {}
        self._oom_score_adj = _oom_score[1] if _oom_score else 0
        self._cgroups: Sequence[int] = ()

    def __enter__(self) -> Self:
        _lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.leave_cgroups()
            self.set_oom_score(0)
            for kind, own in self._own_limits.items():
                resource.setrlimit(kind, own)
            os.chdir("/")
        finally:
            _lock.release()

    def set_limit(self, kind: int, value: int | None) -> None:
        """Set a soft limit. None is the agent's own, and a negative one is the hard limit."""
        if value == self._limits.get(kind):
            return
        if kind not in self._own_limits:
            self._own_limits[kind] = resource.getrlimit(kind)
        soft, hard = self._own_limits[kind]
        if value is not None:
            is_over = value < 0 or (hard != resource.RLIM_INFINITY and value > hard)
            soft = hard if is_over else value
        resource.setrlimit(kind, (soft, hard))
        self._limits[kind] = value

    def set_oom_score(self, adjustment: int) -> None:
        """It is never lower than the agent's own."""
        if _oom_score and (wanted := max(adjustment, _oom_score[1])) != self._oom_score_adj:
            os.write(_oom_score[0], b"%d" % wanted)
            self._oom_score_adj = wanted

    def enter_cgroups(self, cgroups: Sequence[int]) -> None:
        """Join a `Launch.cgroups`, which must stay open until the agent has left them.

        The daemon opened these lists of members, so the job has no way in or out.
        """
        if cgroups is self._cgroups:
            return
        if len(cgroups) != len(self._cgroups):
            self.leave_cgroups()
        self._cgroups = cgroups
        try:
            for members in cgroups[::2]:
                os.write(members, _SELF)
        except OSError as error:
            self.leave_cgroups()
            raise SpawnError.at("prepare", error.errno, error.strerror, "its cgroup") from None

    def leave_cgroups(self) -> None:
        cgroups, self._cgroups = self._cgroups, ()
        for members in cgroups[1::2]:
            try:
                os.write(members, _SELF)
            except OSError:  # the job has started all the same, and the next start tries again
                traceback.print_exc()
