"""Whom a job's use of the pool is charged to, and which pool-wide limits it holds."""

import math

from ..classad import ClassAd

NICE_GROUP = "nice-user"

Limits = dict[str, float]  # by lower-case name


def submitter_of(job: ClassAd) -> str:
    """`ann@domain`, or `physics.ann@domain` for a job of an accounting group."""
    user = job.short_string("User")
    name, at, domain = user.rpartition("@")
    if charged := job.short_string("AccountingGroup"):
        return f"{charged}@{domain}" if at else charged
    return f"{NICE_GROUP}.{user}" if name and job.boolean("NiceUser") else user


def parse_limits(text: str) -> Limits:
    """`solver, db:2`. As in HTCondor, a count that is not a positive number is 1."""
    limits: Limits = {}
    for word in text.lower().replace(",", " ").split():
        name, _, written = word.partition(":")
        try:
            count = float(written)
        except ValueError:
            count = 1.0
        limits[name] = limits.get(name, 0.0) + (count if 0 < count < math.inf else 1.0)
    return limits
