"""When terminals and other devices were last used: reading input moves their access time."""

import contextlib
import glob
import os

_FUTURE_SECONDS = 60


class Devices:
    def __init__(self) -> None:
        self._present: dict[str, float] = {}
        self._closed = 0.0  # the last use of any that has gone since

    def last_use(self, patterns: list[str], now: float) -> float:
        """A time of day, or 0 for never. Patterns are relative to /dev."""
        present = {}
        for pattern in patterns:
            for path in glob.iglob(os.path.join("/dev", pattern)):
                with contextlib.suppress(OSError):
                    present[path] = os.stat(path).st_atime
        gone = [used for path, used in self._present.items() if path not in present]
        self._present, self._closed = present, max([self._closed, *gone])
        # After the clock is set back, an old use must not pass for one that is going on.
        times = (self._closed, *present.values())
        return max((used for used in times if used < now + _FUTURE_SECONDS), default=0.0)
