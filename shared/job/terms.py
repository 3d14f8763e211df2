"""The terms on which a job runs: how long its lease is, and how it is asked to leave."""

import signal

from ..classad import ClassAd

_DEFAULT_LEASE_SECONDS = 2400


def lease_seconds(job: ClassAd) -> int:
    seconds = job.integer("JobLeaseDuration")
    return seconds if seconds > 0 else _DEFAULT_LEASE_SECONDS


def kill_signal(job: ClassAd) -> int:
    """KillSig may be a name or a number."""
    name = "SIG" + job.string("KillSig").upper().removeprefix("SIG")
    number = signal.Signals.__members__.get(name) or job.integer("KillSig")
    return number if number in signal.valid_signals() else signal.SIGTERM


def vacate_seconds(job: ClassAd, slot: ClassAd) -> int:
    """What the job asks for, as far as the machine allows it."""
    allowed = slot.integer("MachineMaxVacateTime", target=job)
    asked = job.integer("JobMaxVacateTime", job.integer("KillSigTimeout", allowed), target=slot)
    return max(0, min(asked, allowed))
