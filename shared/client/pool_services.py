"""The schedd's services that are about the pool rather than jobs: its machines and its users."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .caller import Caller, chained_ads
from .requests import AccountEdit, AdKind, AfterDrain, Speed

if TYPE_CHECKING:
    from ..classad import ClassAd
    from .standing import Prospect


class PoolServices(Caller):
    def ads(
        self, kind: AdKind, constraint: str = "", hosts: Sequence[str] = ()
    ) -> Iterator[ClassAd]:
        """What the pool's collector holds. `hosts`, with or without domains, narrow the slots."""
        return chained_ads(self._request("ads", kind=kind, constraint=constraint, hosts=hosts))

    def prospects(self, groups: Sequence[str]) -> dict[str, Prospect]:
        """The negotiator's word on groups of waiting jobs, as far as it has heard of them."""
        from .standing import Prospect

        answer = self._call("prospects", groups=groups)
        return {group: Prospect.from_plain(plain) for group, plain in answer.items()}

    def metrics(self) -> bytes:
        """In Prometheus's text format."""
        return bytes(self._call("metrics"))

    def accounts(self) -> list[ClassAd]:
        """The negotiator's record of each accounting group, followed by those of its users."""
        from ..classad import ClassAd

        return [ClassAd(ad) for ad in self._call("accounts")]

    def edit_account(self, edit: AccountEdit, name: str = "", value: float = 0.0) -> None:
        """On return the change is in force, and stored."""
        self._call("edit_account", edit=edit, name=name, value=value)

    def reschedule(self) -> None:
        self._call("reschedule")

    def drain(self, machine: str, speed: Speed, reason: str, then: AfterDrain) -> str:
        """Returns the drain's id, once the machine has stored it."""
        return str(self._call("drain", machine=machine, speed=speed, reason=reason, then=then))

    def cancel_drain(self, machine: str, drain_id: str = "") -> None:
        self._call("cancel_drain", machine=machine, drain_id=drain_id)

    def take_back(self, machine: str) -> None:
        """End the spell for which a machine is set aside: the caller's, or a superuser's all."""
        self._call("take_back", machine=machine)

    def vacate_slots(self, machine: str, slots: Sequence[str] | None, at_once: bool) -> None:
        """Evict the jobs in these slots of a machine, or in all."""
        self._call("vacate_slots", machine=machine, slots=slots, at_once=at_once)
