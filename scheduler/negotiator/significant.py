"""The significant attributes: those of jobs that the pool's machines and settings read.

Schedds split their autoclusters by them, so each one that nobody reads any more costs time.
"""

from collections import Counter
from collections.abc import Iterable, Set

from ...shared.classad import Attributes, ClassAd, references
from ...shared.matching.fit import request_attributes

# START counts even while a drain keeps Requirements from reading it.
_MACHINE_POLICY = ("MY.Requirements", "MY.Start", "MY.Rank")
_MAX_NAMES = 1000
# Schedds regroup all their jobs at each change, so a machine that restarts must cause none.
KEPT_INTERVALS = 6


class NamesReadByMachines:
    """The job attributes that the present machines read, in lower case."""

    def __init__(self) -> None:
        self._by_machine: dict[str, set[str]] = {}
        self._readers: Counter[str] = Counter()

    @property
    def names(self) -> Set[str]:
        return self._readers.keys()

    def update(self, machine: str, ad: ClassAd, slots: Iterable[Attributes]) -> None:
        """Take in a machine's policy. One that would add too many names is ignored."""
        names = request_attributes(ad)
        # A dynamic slot has its parent's policy.
        for slot in (each for each in slots if "DynamicSlot" not in each):
            names |= references(ClassAd(slot, ad), _MACHINE_POLICY)[1]
        self.remove(machine)
        if len(self._readers) + len(names.difference(self._readers)) <= _MAX_NAMES:
            self._by_machine[machine] = names
            self._readers.update(names)

    def remove(self, machine: str) -> None:
        for name in self._by_machine.pop(machine, ()):
            self._readers[name] -= 1
            if not self._readers[name]:
                del self._readers[name]


class AnnouncedNames:
    """The names that schedds have been told of, and for how many intervals each has been unread."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._unread_for = dict.fromkeys(names, 0)

    def add(self, read: Set[str]) -> Set[str]:
        """Note the names that are read just now, and return the new ones."""
        new = read - self._unread_for.keys()
        self._unread_for |= dict.fromkeys(read, 0)
        return new

    def end_interval(self) -> list[str]:
        """Drop the names that have been unread for long, and return them."""
        dropped = [name for name, count in self._unread_for.items() if count >= KEPT_INTERVALS]
        self._unread_for = {
            name: count + 1 for name, count in self._unread_for.items() if count < KEPT_INTERVALS
        }
        return dropped
