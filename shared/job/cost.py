"""Telling whether a job's own expressions are what made an evaluation costly."""

from collections.abc import Iterable

from ..classad import ClassAd
from ..classad.expr import load
from ..classad.limits import MAX_STEPS, meter

# For what a daemon reads of every job again and again, or of many jobs in one turn of its loop.
MAX_ROUTINE_STEPS = 10_000


def costly_attribute(
    job: ClassAd,
    slot: ClassAd | None = None,
    most: int = MAX_STEPS,
    names: Iterable[str] | None = None,
) -> str | None:
    """The costliest of the job's attributes, or of `names`, if together they pass `most` steps.

    The slot's own formulas are left out, so that no machine can have a job blamed for them.
    """
    if slot is not None:
        texts = slot.attributes().items()
        slot = ClassAd({name: text for name, text in texts if load(text).constant is not None})
    began, highest, costliest = meter.steps, 0, None
    # Requirements come last, as they refer to others that may be the cause.
    suspects = job.attributes() if names is None else names
    for name in sorted(suspects, key=lambda name: name.lower() == "requirements"):
        before = meter.steps
        job.evaluate(name, slot)
        if meter.steps - before > highest:
            highest, costliest = meter.steps - before, name
        if meter.steps - began > most:
            return costliest
    return None


def too_costly(attribute: str) -> str:
    """What the job's owner is told."""
    return (
        f"The job's expression {attribute[:256]} is too costly to evaluate. Simplify it, and any "
        "regular expression in it."
    )
