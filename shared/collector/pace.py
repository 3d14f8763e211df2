"""How often a machine at rest shows that it lives. Changes are always told at once."""

import math
from collections.abc import Iterable

BEAT_SECONDS = 2
# Each beat costs Redis, RabbitMQ, the negotiator and a schedd some work, so a larger pool beats
# more slowly. A few beats must still fit into the life of an ad, and many into a lease.
_POOL_BEATS_PER_SECOND = 250
_LONGEST_REST_SECONDS = 20
_BEATS_PER_LEASE = 20


def extra_rest(machines: int, leases: Iterable[float] = ()) -> float:
    """The seconds beyond BEAT_SECONDS between two beats. `leases` are those of its jobs."""
    rest = min(machines / _POOL_BEATS_PER_SECOND, _LONGEST_REST_SECONDS)
    if rest > BEAT_SECONDS:
        rest = min(rest, min(leases, default=math.inf) / _BEATS_PER_LEASE)
    return max(0, rest - BEAT_SECONDS)
