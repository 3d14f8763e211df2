"""Which names a user may charge jobs to.

A fresh name has the best priority there is, so whoever could invent names could outrank everyone.
"""

from typing import NamedTuple, Self

from ...shared.classad import UNDEFINED, ClassAd, parse
from ...shared.config import Config
from ...shared.config.settings import fair_share as settings
from ...shared.job.charges import NICE_GROUP

_MAX_NAME_CHARACTERS = 128


class Charging(NamedTuple):
    delegates: frozenset[str]
    members: dict[str, frozenset[str]]  # by each group's lower-case name; empty if it is open

    @classmethod
    def read(cls, config: Config) -> Self:
        members = {
            name.lower(): frozenset(config[settings.GROUP_MEMBERS.member(name)])
            for name in config[settings.GROUP_NAMES]
        }
        delegates = frozenset(config[settings.ACCOUNTING_DELEGATES])
        return cls(delegates, {NICE_GROUP: frozenset(), **members})

    def objection(self, job: ClassAd, user: str, *, is_superuser: bool) -> str | None:
        text = job.text("AccountingGroup")
        charged = parse(text).constant if text else UNDEFINED
        if charged is UNDEFINED:
            return None
        if not isinstance(charged, str) or len(charged) > _MAX_NAME_CHARACTERS:
            return f"AccountingGroup must be a string of at most {_MAX_NAME_CHARACTERS} characters."
        if is_superuser or charged in ("", user) or self.delegates & {"*", user}:
            return None
        group = charged.removesuffix(f".{user}")
        if group == charged:
            return (
                f"You are {user}, and cannot charge jobs to {charged}. Leave out "
                "accounting_group_user, or ask to be listed in ACCOUNTING_DELEGATES."
            )
        if group.lower() not in self.members:
            return f"There is no accounting group {group}. There are: {', '.join(self.members)}."
        part = group.lower()
        while part and not self.members.get(part):
            part = part.rpartition(".")[0]
        if part and user not in self.members[part]:
            return f"You are {user}, and are not listed in GROUP_MEMBERS_{part}."
        return None
