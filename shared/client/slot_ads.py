"""How a command line names machines and slots."""

from collections.abc import Sequence

from ..shared.classad import ClassAd
from ..shared.errors import KunturError
from ..shared.host_address import host_of


def is_named(ad: ClassAd, name: str, attribute: str) -> bool:
    """By its full name, or with the host's domain left out."""
    return f"{ad.string(attribute).lower()}.".startswith(f"{name.lower()}.")


def slots_named(slots: Sequence[ClassAd], name: str) -> list[ClassAd]:
    """The slots of the one machine that `name` stands for, or the one slot."""
    attribute = "Name" if any(is_named(ad, name, "Name") for ad in slots) else "Machine"
    name = host_of(name)
    exact = [ad for ad in slots if ad.string(attribute).lower() == name.lower()]
    found = exact or [ad for ad in slots if is_named(ad, name, attribute)]
    machines = sorted({ad.string("Machine") for ad in found})
    if not machines:
        raise KunturError(f"ERROR: unknown host {name}")
    if len(machines) > 1:
        raise KunturError(f"ERROR: {name} could be any of {', '.join(machines)}")
    return found
