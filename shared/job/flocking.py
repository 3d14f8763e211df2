"""Names the schedds that flock here from another pool, and the owners of their jobs."""

from ..classad import Attributes, ClassAd, literal

# This pool chooses a guest's name, so the prefix can be trusted.
_PREFIX = "flock@"


def guest_schedd(name: str) -> str:
    """The name that a flocking schedd has in this pool."""
    return _PREFIX + name


def guest_name(schedd: str) -> str | None:
    """The name by which a flocking schedd was admitted; None for one of this pool's own."""
    return schedd.removeprefix(_PREFIX) if schedd.startswith(_PREFIX) else None


def guest_identity(schedd: str, job: ClassAd) -> Attributes:
    """Attributes to force on a flocked job, so that it cannot pose as a local user or group."""
    if (guest := guest_name(schedd)) is None:
        return {}
    user = job.string("User").partition("@")[0].replace(".", "_")  # a dot would name a group
    groups = ("AccountingGroup", "AcctGroup", "AcctGroupUser")
    return {"User": literal(f"{user}@flock.{guest}")} | dict.fromkeys(groups, "undefined")
