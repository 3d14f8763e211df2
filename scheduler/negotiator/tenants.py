"""The jobs that machines say they are running."""

from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.matching.fit import RESOURCES, Resources


class Tenant(NamedTuple):
    submitter: str
    cores: int  # as far as the machine's size bears that out
    ad: ClassAd  # its slot's

    @property
    def schedd(self) -> str:
        return self.ad.string("RemoteScheddName")

    @property
    def attempt(self) -> tuple[str, int]:
        return self.schedd, self.ad.integer("KunturAttempt")

    @property
    def is_leaving(self) -> bool:
        return self.ad.string("State") == "Preempting"

    def seconds_run(self, now: float) -> int:
        return max(0, int(now) - self.ad.integer("JobStart", int(now)))

    def is_protected(self, now: float) -> bool:
        """Whether it is still within its retirement time."""
        end = self.ad.integer("JobRetirementEnd")
        return now < end and end > self.ad.integer("JobStart")


def resources_of(slot: ClassAd) -> Resources:
    names = (*RESOURCES, *slot.string("MachineResources").split())
    return {name: slot.integer(name) for name in dict.fromkeys(names)}


def resized(slot: ClassAd, resources: Resources) -> ClassAd:
    ad = ClassAd(slot.own(), slot.parent)
    ad.update({name: str(amount) for name, amount in resources.items()})
    return ad
