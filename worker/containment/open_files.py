"""Cgroups' files, kept open from one job to the next."""

import os
from collections import OrderedDict

_MAX_OPEN = 96
_READ_BYTES = 4096


class OpenFiles:
    def __init__(self) -> None:
        self._open: OrderedDict[tuple[str, str], int] = OrderedDict()

    def descriptor(self, cgroup: str, path: str, flags: int) -> int:
        """It stays open until many other files have been asked for, or its cgroup is closed."""
        key = cgroup, path
        if (descriptor := self._open.get(key)) is not None:
            self._open.move_to_end(key)
            return descriptor
        if len(self._open) >= _MAX_OPEN:
            os.close(self._open.popitem(last=False)[1])
        descriptor = self._open[key] = os.open(path, flags)
        return descriptor

    def read(self, cgroup: str, path: str) -> str:
        """Empty if the cgroup or the file is not there. Only for a small file."""
        try:
            return os.pread(self.descriptor(cgroup, path, os.O_RDONLY), _READ_BYTES, 0).decode()
        except OSError:
            return ""

    def close(self, cgroup: str) -> None:
        for key in [key for key in self._open if key[0] == cgroup]:
            os.close(self._open.pop(key))
