"""A restored counter leaps past every number that it may have handed out since the backup.

Machines refuse attempt numbers that they have seen, and would take an old run for a new one that
had its number. Daemons ignore an epoch lower than one they know. A cluster id that came again would
overwrite files named after it, and confuse whoever reads an event log.
"""

from itertools import chain

from ...shared.brokers import keys
from .records import Record, Records, fields

_LEAST_SECONDS = 1000  # also allows for a clock that is somewhat behind
_MOST_CLUSTERS = 10**7  # other programs read cluster ids as 32-bit numbers
_ATTEMPTS_PER_SECOND = 10_000


def with_queue_counters(saved: Records, present: Records, schedd: str, age: float) -> Records:
    """`age` is the backup's, in seconds."""
    key, seconds = keys.QueueKeys(schedd).meta, _seconds(age)
    leaps = {
        "epoch": seconds,
        "last_cluster": min(seconds, _MOST_CLUSTERS),
        "last_attempt": seconds * _ATTEMPTS_PER_SECOND,
    }
    meta, now = fields(saved, key), fields(present, key)
    for name, leap in leaps.items():
        meta[name] = str(max(int(meta.get(name, 0)) + leap, int(now.get(name, 0))))
    return saved | {key: Record("hash", list(chain.from_iterable(meta.items())))}


def with_negotiator_epoch(saved: Records, present: Records, age: float) -> Records:
    """It always rises, so a negotiator that is running starts afresh from what was restored."""
    key, absent = keys.NEGOTIATOR_EPOCH, Record("string", ["0"])
    then, now = (int(records.get(key, absent).content[0]) for records in (saved, present))
    return saved | {key: Record("string", [str(max(then + _seconds(age), now + 1))])}


def _seconds(age: float) -> int:
    return _LEAST_SECONDS + max(0, int(age))
