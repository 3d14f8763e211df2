"""Schedds that flock here from another pool, and whose jobs theirs are taken to be."""

from ..classad import Attributes, ClassAd, literal

# The pool that admits a guest names it, so the name is proof of what it is.
_PREFIX = "flock@"


def guest_schedd(name: str) -> str:
    return _PREFIX + name


def guest_name(schedd: str) -> str | None:
    """As it was admitted; None for a schedd of the pool's own."""
    return schedd.removeprefix(_PREFIX) if schedd.startswith(_PREFIX) else None


def guest_identity(schedd: str, job: ClassAd) -> Attributes:
    """What overrides a guest's word, lest its job pass for a local user's or group's."""
    if (guest := guest_name(schedd)) is None:
        return {}
    user = job.string("User").partition("@")[0].replace(".", "_")  # a dot would name a group
    groups = ("AccountingGroup", "AcctGroup", "AcctGroupUser")
    return {"User": literal(f"{user}@flock.{guest}")} | dict.fromkeys(groups, "undefined")
