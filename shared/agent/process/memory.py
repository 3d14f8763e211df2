"""The memory that processes really hold: not address space, nor files that the kernel caches."""

import os
import time
from collections.abc import Sequence

from .processes import read_sizes

_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
# To tell who shares a page the kernel walks them all, which gets at most this part of the time.
_TIME_SHARE = 0.05


class MemoryGauge:
    def __init__(self) -> None:
        self.held_kib = 0
        self.peak_kib = 0  # or the most that one process had resident, if that is more
        self.is_certain = True  # false if a child may have been caught in its parent's memory
        self.tmpfs: list[int] = []  # descriptors of the job's own file systems in memory
        self._next_walk = 0.0

    def files_kib(self) -> int:
        sizes = map(os.fstatvfs, self.tmpfs)
        return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in sizes) // 1024

    def read(self, pids: Sequence[int]) -> bool:
        """False if `held_kib` is still the earlier figure."""
        sizes = [read_sizes(f"/proc/{pid}/status") for pid in pids]
        resident = [sum(each.get(name, 0) for name in _RESIDENT) for each in sizes]
        self.peak_kib = max([self.peak_kib, *(each.get(b"VmHWM", 0) for each in sizes)])
        began = time.monotonic()
        if len(pids) > 1 and began < self._next_walk:
            return False
        earlier = self.held_kib
        self.held_kib = sum(map(_share_kib, pids, resident)) if len(pids) > 1 else sum(resident)
        # Files that are mapped have been counted already.
        mapped_kib = sum(each.get(b"RssShmem", 0) for each in sizes)
        files_kib = self.files_kib()
        self.held_kib = max(self.held_kib + max(0, files_kib - mapped_kib), files_kib)
        self._next_walk = began + (time.monotonic() - began) / _TIME_SHARE
        # Between vfork and exec, a child seems to hold all that its parent does, a second time.
        self.is_certain = len(pids) <= 1
        self.peak_kib = max(self.peak_kib, min(earlier, self.held_kib), files_kib, *resident)
        return True


def _share_kib(pid: int, resident_kib: int) -> int:
    """A page that several processes map is divided among them."""
    sizes = read_sizes(f"/proc/{pid}/smaps_rollup")
    if _PROPORTIONAL[0] in sizes:
        return sum(sizes.get(name, 0) for name in _PROPORTIONAL)
    return min(resident_kib, sizes.get(b"Pss", resident_kib))  # an old kernel, or a closed process
