"""Who may use a schedd, by HTCondor's `ALLOW_*` and `DENY_*` lists.

A line that is meant to keep someone out is either enforced or refused. Hosts get in by tokens, so
a list that would keep one out is refused.
"""

import ipaddress
import os
import re
from collections.abc import Iterator
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from ...macros import Definition, MacroError
from ...macros.reader import BOOLEAN_WORDS
from ...macros.source import excerpt
from .. import settings
from ..table import ConfigTable

_LIST = re.compile(
    r"(?:(?P<prefix>[\w.]+)\.)?(?P<plain>(?:HOST)?(?P<verb>ALLOW|DENY)_"
    r"(?P<level>ADVERTISE_[A-Z]+|[A-Z]*)(?:_(?P<suffix>\w*))?)"
)
_DAEMON_LEVELS = ("DAEMON", "ADVERTISE_MASTER", "ADVERTISE_STARTD", "ADVERTISE_SCHEDD", "CLIENT")
_MANAGER_LEVELS = ("NEGOTIATOR", "ADMINISTRATOR", "OWNER")
_NOT_OFFERED = ("CONFIG", "SOAP")  # nobody can do what these allow
_ENTRY = re.compile(
    r"(?:(?P<user>[\w.*$-]+)(?:@(?P<domain>[\w.*:-]*))?(?:/|$))??"
    r"(?P<host>(?<![^/])[\w.*:\[\]-]+(?:/[0-9.]+)?)?"
)
# HTCondor's names for a caller whom it cannot identify. Kuntur has no such callers.
_UNKNOWN_CALLERS = ("anonymous", "unauthenticated", "condor_anonymous_user", "unmapped")
_BY_TOKEN = "hosts get in only with a token, and `kuntur revoke HOST` puts one out"

# Other settings with which HTCondor keeps users, jobs or hosts out, and their values that do not.
_OPEN_VALUES = {
    "ALLOW_SUBMIT_FROM_KNOWN_USERS_ONLY": "false",
    "ALLOW_ADMIN_COMMANDS|SCHEDD_ALLOW_LATE_MATERIALIZE": "true",
    "START_(LOCAL|SCHEDULER|VANILLA)_UNIVERSE": r"true|Total\w+JobsRunning *< *[1-9][0-9]*",
    "COLLECTOR_REQUIREMENTS|NEGOTIATOR_(JOB|SLOT|SUBMITTER)_CONSTRAINT": "true",
    "SECURE_JOB_ATTRS|SUBMIT_REQUIREMENTS(_.*)?|JOB_TRANSFORMS(_.*)?": "",
}


class AccessLevel(IntEnum):
    """What a request needs. Each level also needs those below it."""

    READ = 1
    WRITE = 2
    ADMINISTRATOR = 3


class AccessEntry(NamedTuple):
    """One word of a list: `user@domain/host`, in which `*` stands for anything."""

    text: str
    user: str
    domain: str
    host: str

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _ENTRY.fullmatch(text)
        if _network(text) or (found and "@" not in text and "/" not in text):
            return cls(text, "*", "*", text.lower())
        if found is None or found["user"] is None:
            raise MacroError(f"`{excerpt(text)}` is not USER@DOMAIN, USER@DOMAIN/HOST or HOST")
        domain = "*" if found["domain"] is None else found["domain"]
        return cls(text, found["user"], domain.lower(), (found["host"] or "*").lower())


class AccessList(NamedTuple):
    """The entries of one line of the configuration."""

    definition: Definition
    level: AccessLevel
    entries: list[AccessEntry]

    def __str__(self) -> str:
        return f"{self.definition.name} ({self.definition.location})"


class AccessPolicy:
    """The lists that apply to the callers of this host's schedd."""

    def __init__(self, table: ConfigTable) -> None:
        self._table = table
        self._is_shared = BOOLEAN_WORDS.get(self._value("SHARED_POOL"), True)
        names = (self._value("FULL_HOSTNAME"), self._value("HOSTNAME"), os.uname().nodename)
        self._own_names = [*map(str.lower, names), "localhost"]
        self._denied: list[AccessList] = []
        self._allowed: dict[AccessLevel, list[AccessList]] = {}
        lists = [(d, found) for d in table if (found := _LIST.fullmatch(d.name.upper()))]
        if lists:
            self._own_names += _own_addresses()
        self._domains = [self._value("UID_DOMAIN"), *self._own_names]
        for definition in table:
            _refuse_if_not_offered(definition, table)
        for definition, name in lists:
            try:
                self._add(definition, name)
            except MacroError as error:
                raise MacroError(
                    f"{definition.name}: {error.problem}", definition.location
                ) from None
        for level, given in self._allowed.items():  # the schedd's own list hides the general one
            self._allowed[level] = [each for each in given if _is_schedds_own(each)] or given

    @property
    def is_open(self) -> bool:
        return not (self._denied or self._allowed)

    def objection(self, user: str, needed: AccessLevel, host: str = "") -> str | None:
        """Why the user may not do what needs this level. `host` is empty for this one."""
        hosts = [host.lower(), host.lower().partition(".")[0]] if host else self._own_names
        # Root has to be able to clear away the jobs of those whom a list keeps out.
        is_root = self._is_shared and user == "root" and not host
        name = user.lower().partition("@")[0]
        for denied in self._denied:
            applies = is_root and denied.level < AccessLevel.ADMINISTRATOR
            entries = [each for each in denied.entries if not applies or each.user == "root"]
            if denied.level <= needed and any(
                self._names(each._replace(user=each.user.lower()), name, hosts) for each in entries
            ):
                return f"{user} is barred by {denied}"
        for level, lists in self._allowed.items():
            is_exempt = level > needed or (is_root and level < AccessLevel.ADMINISTRATOR)
            if not is_exempt and not any(self._names(e, user, hosts) for e in self._allow(level)):
                return f"{user} on {hosts[0]} is not in {lists[0]}"
        return None

    def _allow(self, level: AccessLevel) -> Iterator[AccessEntry]:
        """A level's entries, and those of higher levels that name a user."""
        for other, lists in self._allowed.items():
            for entry in (entry for each in lists for entry in each.entries):
                if other == level or (other > level and entry.user != "*"):
                    yield entry
                if other == level and entry.text.lower() == entry.host:  # it may mean a user
                    yield AccessEntry(entry.text, entry.text, "*", "*")

    def _names(self, entry: AccessEntry, user: str, hosts: list[str]) -> bool:
        name, _, domain = user.partition("@")  # sssd may put a domain into an account's name
        return (
            fnmatchcase(name, entry.user)
            and _matches(entry.domain, [domain.lower()] if domain else self._domains)
            and _matches(entry.host, hosts)
        )

    def _add(self, definition: Definition, name: re.Match[str]) -> None:
        level, denies = name["level"], name["verb"] == "DENY"
        is_mine = name["prefix"] == self._table.subsystem
        value = (
            self._table.lookup(name["plain"]) if is_mine else self._table.expand(definition.value)
        )
        words = (value or "").replace(",", " ").split()
        if level in _NOT_OFFERED:
            return
        if level not in (*AccessLevel.__members__, *_DAEMON_LEVELS, *_MANAGER_LEVELS):
            is_switch = not denies and "".join(words).lower() in ("*", *BOOLEAN_WORDS)
            if words and not is_switch and not self._is_macro(definition):
                raise MacroError("this is no list that Kuntur knows; try DENY_WRITE or ALLOW_WRITE")
            return
        entries = [AccessEntry.parse(word) for word in words]
        if denies:
            entries = [
                e for e in entries if {e.user.lower(), e.domain}.isdisjoint(_UNKNOWN_CALLERS)
            ]
        if not is_enforced(definition.name):
            self._check_keeps_no_host_out(level, entries, denies=denies)
        elif denies:
            for entry in entries:
                self._check_can_bar(entry)
            self._denied += [AccessList(definition, AccessLevel[level], entries)] * bool(entries)
        else:
            allowed = AccessList(definition, AccessLevel[level], entries)
            self._allowed.setdefault(allowed.level, []).append(allowed)

    def _check_can_bar(self, entry: AccessEntry) -> None:
        if entry.user == "*" and entry.host not in ("*", *self._own_names):
            hint = "" if "/" in entry.text else f"to bar a user, write `{entry.text}@*`; "
            raise MacroError(f"`{entry.text}` names a host; {hint}{_BY_TOKEN}")
        if not _matches(entry.domain, self._domains):
            raise MacroError(
                f"`{entry.text}` would bar nobody, since the users here are "
                f"NAME@{self._domains[0]}; write `{entry.user}@*`"
            )

    def _check_keeps_no_host_out(
        self, level: str, entries: list[AccessEntry], *, denies: bool
    ) -> None:
        if denies:
            is_harmless = not entries
        else:
            # Only the manager negotiates, and a personal pool has no host but its own.
            hosts = [] if self._is_shared else list(self._own_names)
            if level in _MANAGER_LEVELS:
                hosts.append(self._value("CONDOR_HOST"))
            is_harmless = any(each.host == "*" or _matches(each.host, hosts) for each in entries)
        if not is_harmless:
            raise MacroError(
                f"Kuntur cannot enforce this list, so remove the line: {_BY_TOKEN}; "
                "to bar a user, use DENY_WRITE"
            )

    def _is_macro(self, definition: Definition) -> bool:
        reference = re.compile(rf"\$\({re.escape(definition.name)}[:)]", re.IGNORECASE)
        return any(reference.search(each.value) for each in self._table)

    def _value(self, name: str) -> str:
        return (self._table.lookup(name) or "").strip().lower()


def is_enforced(name: str) -> bool:
    """Whether a setting of this name is a list of the schedd's callers."""
    found = _LIST.fullmatch(name.upper())
    return bool(
        found
        and found["level"] in AccessLevel.__members__
        and {found["prefix"], found["suffix"]} <= {None, "SCHEDD"}
    )


def _is_schedds_own(allowed: AccessList) -> bool:
    return "SCHEDD" in allowed.definition.name.upper()


def _refuse_if_not_offered(definition: Definition, table: ConfigTable) -> None:
    name = definition.name.upper().rpartition(".")[2]
    for pattern, harmless in _OPEN_VALUES.items():
        if re.fullmatch(pattern, name) and not settings.find(name):
            value = table.expand(definition.value).strip()
            word = {True: "true", False: "false", None: value}[BOOLEAN_WORDS.get(value.lower())]
            if word and not re.fullmatch(harmless, word, re.IGNORECASE):
                raise MacroError(
                    f"{definition.name} would keep nobody out, since Kuntur has no such setting; "
                    "use DENY_WRITE, SUBMIT_REQUIREMENT_NAMES or a machine's START",
                    definition.location,
                )


def _matches(pattern: str, names: list[str]) -> bool:
    if network := _network(pattern):
        addresses = (_network(name) for name in names)
        return any(each and each.network_address in network for each in addresses)
    return any(fnmatchcase(name, pattern) for name in names)


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(text.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return None


def _own_addresses() -> list[str]:
    import psutil

    found = (each.address for listed in psutil.net_if_addrs().values() for each in listed)
    return [address for address in found if _network(address)]
