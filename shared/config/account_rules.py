"""Which Unix accounts may own and run jobs in a shared pool."""

import pwd
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from ..system.accounts import find_account
from . import Config
from .settings import starter as settings

_NOBODY = 65534
_OWN_PREFIX = "kuntur-slot"  # `kuntur setup` makes these, with low ids, for this one purpose


class AccountRules(NamedTuple):
    """The settings about accounts. Methods that take a name raise DirectoryError in an outage."""

    lowest_uid: int
    slot_patterns: tuple[str, ...]
    slot_users: dict[str, str]  # by slot, as in "slot1_3"

    @classmethod
    def read(cls, config: Config) -> Self:
        named = config.members(settings.SLOT_USER).items()
        return cls(
            config[settings.MIN_JOB_UID],
            tuple(config[settings.SLOT_USERS]),
            {f"slot{key}": user for key, user in named if user},
        )

    def is_ordinary(self, account: pwd.struct_passwd) -> bool:
        """Neither root nor a system account."""
        return self.lowest_uid <= account.pw_uid != _NOBODY and account.pw_gid != 0

    def may_serve_slots(self, name: str) -> bool:
        """Whether the account may be a slot user: not a service's, as its processes get killed."""
        rules = self._replace(lowest_uid=1) if name.startswith(_OWN_PREFIX) else self
        account = find_account(name)
        return account is not None and rules.is_ordinary(account)

    def is_slot_user(self, name: str) -> bool:
        listed = any(fnmatchcase(name, pattern) for pattern in self.slot_patterns)
        return listed or name in self.slot_users.values()

    def objection_to_owner(self, name: str) -> str | None:
        """Why the account may not own jobs; None if it may."""
        if (account := find_account(name)) is None:
            return "has no account on this host"
        if not self.is_ordinary(account):
            return "is a system account"
        return "is an account kept for slots" if self.is_slot_user(name) else None
