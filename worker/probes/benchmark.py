"""How fast one core is. The figures rank machines against each other, and mean nothing more."""

import math
import time
import zlib
from collections.abc import Callable

_SECONDS = 0.02
_LENGTH = 4096


def probe_speed() -> dict[str, object]:
    # Both loops run inside C, so that they time the processor and not the interpreter.
    here, there = tuple(map(float, range(_LENGTH))), (0.5,) * _LENGTH
    data = bytes(range(256)) * _LENGTH
    flops = _best_rate(lambda: math.dist(here, there)) * 3 * _LENGTH  # subtract, square, add
    operations = _best_rate(lambda: zlib.adler32(data)) * 2 * len(data)  # two sums a byte
    return {
        "KFlops": math.ceil(flops / 1e3),
        "Mips": math.ceil(operations / 1e6),
        "LastBenchmark": int(time.time()),
    }


def _best_rate(work: Callable[[], object]) -> float:
    """Calls a second, by the quickest call: the one that other load disturbed least."""
    best = math.inf
    deadline = time.perf_counter() + _SECONDS
    while (began := time.perf_counter()) < deadline or best == math.inf:
        work()
        best = min(best, time.perf_counter() - began)
    return 1 / best
