"""Each submitter's real priority and accumulated usage, and the edits that administrators make."""

import math

import msgspec

from ...shared.client.requests import AccountEdit
from ...shared.errors import KunturError

BEST_PRIORITY = 0.5
MAX_NAME_CHARACTERS = 256

_LARGEST_VALUE = 1e15
_LEAST_VALUES = {"prio": BEST_PRIORITY, "factor": 1.0, "ceiling": -1.0}


class AccountError(KunturError):
    pass


class Account(msgspec.Struct):
    updated: float
    priority: float = BEST_PRIORITY
    factor: float | None = None  # if an administrator has set one
    floor: int = 0
    ceiling: int = -1
    core_seconds: float = 0.0
    first_used: float = 0.0
    last_used: float = 0.0

    def advance(self, cores: int, now: float, halflife: float) -> None:
        """Charge for `cores` since the last update."""
        seconds, self.updated = max(0.0, now - self.updated), now
        kept = 0.5 ** (seconds / halflife)
        self.priority = max(BEST_PRIORITY, self.priority * kept + cores * (1 - kept))
        if cores:
            self.core_seconds += cores * seconds
            self.first_used = self.first_used or now - seconds
            self.last_used = now

    def edit(self, edit: AccountEdit, value: float, now: float) -> None:
        match edit:
            case "prio":
                self.priority = value
            case "factor":
                self.factor = value
            case "floor":
                self.floor = int(value)
            case "ceiling":
                self.ceiling = int(value)
            case "accum":
                self.core_seconds = value
            case "begin":
                self.first_used = value
            case "last":
                self.last_used = value
            case "reset" | "resetall":
                self.core_seconds, self.first_used = 0.0, now
            case "delete":
                raise AssertionError("an account does not delete itself")


def check_edit(edit: AccountEdit, name: str, value: float) -> None:
    user, _, domain = name.rpartition("@")
    is_name = user and domain and name.isprintable() and len(name) <= MAX_NAME_CHARACTERS
    if edit != "resetall" and not is_name:
        raise AccountError("Give the submitter's full name, as user@uid.domain.")
    least = _LEAST_VALUES.get(edit, 0.0)
    if not (math.isfinite(value) and least <= value <= _LARGEST_VALUE):
        raise AccountError(f"The value must be from {least:g} to {_LARGEST_VALUE:g}.")
