"""Count the primes below a million, in four jobs. Start a pool first: kuntur up"""

import math

import kuntur

LIMIT = 1_000_000
STEP = 50_000


def count_primes(start: int) -> int:
    numbers = range(max(start, 2), start + STEP)
    composite = set()
    for factor in range(2, math.isqrt(numbers.stop) + 1):
        first = max(factor, math.ceil(numbers.start / factor)) * factor
        composite.update(range(first, numbers.stop, factor))
    return len(numbers) - len(composite)


with kuntur.Executor(request_memory="100MB") as executor:
    counts = executor.map(count_primes, range(0, LIMIT, STEP), chunksize=5)
    print(f"{sum(counts)} primes below {LIMIT}")
