"""The side of the pool that lends its machines."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ...shared.job.guests import guest_name
from ..pool.guests import GuestList
from ..pool.home import Home, locked
from ..pool.status import running_status
from ..site.enrolment import Enrolment
from ..site.home import Say, SiteHome
from ..site.records import Roster
from ..site.tokens import Token
from .personal import PersonalEnrolment


class Door(Protocol):
    async def invite(self, name: str, roles: list[str], seconds: int) -> Token: ...

    async def revoke(self, name: str) -> None: ...


@contextmanager
def door_of(home: Home, say: Say) -> Iterator[Door]:
    if isinstance(home, SiteHome):
        with Enrolment.opened(home, say) as enrolment:
            yield enrolment
    else:
        running_status(home)
        with locked(home.lock, lambda: say("Waiting for another change to this pool...")):
            yield PersonalEnrolment(home, say)


def guests_of(home: Home) -> list[str]:
    if not isinstance(home, SiteHome):
        accounts = GuestList.read(home).accounts
    else:
        accounts = Roster.read(home).accounts if home.roster.exists() else []
    return sorted({name for each in accounts if (name := guest_name(each.name))})
