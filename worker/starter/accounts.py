"""Chooses the local account that a job runs as."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.account_rules import AccountRules
from ...shared.config.settings import pool
from ...shared.config.settings import starter as settings
from ...shared.errors import KunturError
from ...shared.job.flocking import guest_name
from ...shared.system.accounts import (
    DirectoryError,
    find_account,
    listed_accounts,
    network_sources,
    own_account,
)


class NoAccountError(KunturError):
    """The machine has no account that the job could ever run as."""


class UnknownOwnerError(KunturError):
    """The machine's directory service should know the job's owner, and says that it does not."""


class AccountChooser:
    """Gives a job its owner's account if the machine can trust that, and else a slot user."""

    def __init__(self, config: Config) -> None:
        self.is_shared = config[settings.SHARED_POOL]
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._rules = AccountRules.read(config)
        self._domain = config[pool.UID_DOMAIN].lower()
        trusted = (
            ["*"] if config[settings.TRUST_UID_DOMAIN] else config[settings.UID_DOMAIN_SCHEDDS]
        )
        self._trusted = [pattern.lower() for pattern in trusted]
        self._sources = [] if config[settings.SLOT_USER_FOR_UNKNOWN_OWNERS] else network_sources()
        self._slot_users: list[str] = []  # looked up when they are first needed

    def choose(self, schedd: str, job: ClassAd, slot: str, busy: Iterable[str]) -> str | None:
        """Return None if all slot users are `busy`. `schedd` is as the negotiator names it.

        Raises DirectoryError rather than guess.
        """
        if not self.is_shared:
            return own_account()
        owner = job.string("Owner")
        objection = self._objection_to_domain(schedd, job) or self._objection_to_owner(owner)
        if objection is None:
            return owner
        if not (candidates := self._candidates(slot.partition("@")[0])):
            raise NoAccountError(
                f"{slot} cannot run the job as its owner: {owner} {objection}. "
                "It has no slot user either; see SLOT_USERS."
            )
        taken = set(busy)
        return next((name for name in candidates if name not in taken), None)

    def is_dedicated(self, user: str) -> bool:
        rules = self._rules
        try:
            return self.is_shared and rules.is_slot_user(user) and rules.may_serve_slots(user)
        except DirectoryError:  # in doubt, the account's other processes are spared
            return False

    def _objection_to_owner(self, owner: str) -> str | None:
        # sssd and winbind say "not found" while they are offline, and so does any source that
        # follows a failed one in nsswitch.conf.
        if self._sources and find_account(owner) is None:
            raise UnknownOwnerError(
                f"the machine's directory service ({', '.join(self._sources)}) does not know "
                f"{owner}, and may be down; see SLOT_USER_FOR_UNKNOWN_OWNERS"
            )
        return self._rules.objection_to_owner(owner)

    def _objection_to_domain(self, schedd: str, job: ClassAd) -> str | None:
        if guest_name(schedd) is not None:
            return "flocked here from another pool"
        if job.string("User").rpartition("@")[2].lower() != self._domain:
            return "is of another UID_DOMAIN"
        if not any(fnmatchcase(schedd.lower(), pattern) for pattern in self._trusted):
            return f"submitted it at {schedd}, which is not in UID_DOMAIN_SCHEDDS"
        return None

    def _candidates(self, slot: str) -> list[str]:
        named = self._rules.slot_users
        if not self._slot_users:
            self._slot_users = self._look_up_slot_users()
        own = [named[key] for key in (slot, slot.partition("_")[0]) if key in named]
        return [*filter(self._rules.may_serve_slots, own), *self._slot_users]

    def _look_up_slot_users(self) -> list[str]:
        rules = self._rules
        names = {*rules.slot_patterns, *listed_accounts()}
        listed = filter(rules.is_slot_user, names - set(rules.slot_users.values()))
        return sorted(filter(rules.may_serve_slots, listed))
