"""Warnings about lines that have no effect: misspellings, and settings only HTCondor needs."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ..durations import subtraction_hint
from ..macros import Definition, MacroError
from ..macros.hints import closest_name
from . import settings
from .detected import DETECTED
from .site_policy.access import is_enforced
from .site_policy.job_rules import unlisted_rules
from .table import ENVIRONMENT, POLICY_TIMES, ConfigTable

SUBSYSTEMS = ("MASTER", "SCHEDD", "SHADOW", "NEGOTIATOR", "STARTD", "TOOL")

# Guessing a spelling is slow, and a file with more mistakes than this is the wrong file.
_MAX_GUESSES = 100

_NO_EFFECT = {
    "Kuntur knows users by their Unix account and daemons by their broker account": (
        r"(SEC|ALLOW|DENY|HOSTALLOW|HOSTDENY|AUTH_SSL|GSI|KERBEROS|SCITOKENS)_.*"
        r"|TRUST_DOMAIN|CERTIFICATE_MAPFILE|CONDOR_IDS"
    ),
    "Kuntur acts on events and needs no such timer": (
        r"(NEGOTIATOR|SCHEDD)_(MIN_)?INTERVAL|NEGOTIATOR_CYCLE_DELAY|JOB_START_(DELAY|COUNT)"
        r"|JOB_STOP_(DELAY|COUNT)|(\w+_)?UPDATE_INTERVAL|POLLING_INTERVAL|ALIVE_INTERVAL"
        r"|(CLAIM|SHADOW)_WORKLIFE|DAGMAN_USER_LOG_SCAN_INTERVAL"
    ),
    "Kuntur's daemons talk through the brokers": (
        r"(USE_)?SHARED_PORT.*|CCB_.*|(IN_|OUT_)?(LOW|HIGH)PORT|BIND_ALL_INTERFACES|NO_DNS"
        r"|(PRIVATE_)?NETWORK_(INTERFACE|NAME)|(ENABLE|PREFER)_IPV[46]|TCP_FORWARDING_HOST"
        r"|\w+_ADDRESS_FILE|UPDATE_COLLECTOR_WITH_TCP|COLLECTOR\..*"
    ),
    "it is about HTCondor's own programs and files": (
        r"RELEASE_DIR|S?BIN|LIB|LIBEXEC|INCLUDE|SHARE|ETC|LOCK|(DC_)?DAEMON_LIST|JOB_QUEUE_LOG"
        r"|CONDOR_DEVELOPERS.*|(USE_)?PROCD.*|PREEN.*|\w+_DEBUG|MAX_\w+_LOG|RUNBENCHMARKS"
        r"|(MASTER|SCHEDD|SHADOW|NEGOTIATOR|COLLECTOR|STARTD|STARTER)(_LOG)?"
    ),
}

# A job's environment has these, and a job may run commands.
_JOB_VARIABLES = re.compile(
    r"SCRATCH_DIR|(JOB|MACHINE)_AD|JOB_IWD|JOB_PIDS|SLOT(_NAME)?|BIN|CHIRP_CONFIG|CREDS|ASSIGNED.*"
    r"|WRAPPER_ERROR_FILE|(PRIVATE_)?INHERIT|PARENT_ID|ANCESTOR_.*|PROCNO|NPROCS|REMOTE_SPOOL_DIR"
)
_LIST_OF_NAMES = re.compile(r".*_(ATTRS|EXPRS)")
_FOR_SOME_SLOTS = re.compile(r"^SLOT(_TYPE_)?\d+_")
_MACRO_ARGUMENTS = re.compile(r"\$\w*+\(([^()$:]*+)")


def unused_warnings(table: ConfigTable) -> Iterator[str]:
    used = _used_names(table)
    unused = [definition for definition in table if not _has_effect(definition, used)]
    for count, definition in enumerate(unused):
        why = _why(definition.name.upper(), guess=count < _MAX_GUESSES)
        yield f"{definition.location}: {definition.name} {why}"
    yield from unlisted_rules(table)


def misleading_values(table: ConfigTable) -> Iterator[str]:
    """Warnings about values that may not mean what they seem to."""
    for definition in table:
        if hint := _value_hint(definition.name.rpartition(".")[2], definition.value):
            yield f"{definition.location}: {definition.name} = {definition.value}: {hint}"


def _value_hint(name: str, value: str) -> str | None:
    if re.fullmatch(r"""(["']).+\1""", value) and _kind_of(name) in ("text", "words", "path"):
        return "its quotes are part of the value; leave them out"
    if hint := subtraction_hint(value):
        is_time = name.lower() in POLICY_TIMES or _kind_of(name).startswith("duration")
        return hint if is_time else None
    return None


def _kind_of(name: str) -> str:
    setting = settings.find(name)
    return setting.kind.__name__ if setting else ""


def _used_names(table: ConfigTable) -> set[str]:
    """The names that other lines use as macros or list as attributes, in upper case."""
    mentions = []
    for definition in table:
        mentions += _MACRO_ARGUMENTS.findall(definition.value)
        with suppress(MacroError):  # reported to whoever asks for the value
            value = table.expand(definition.value)  # marks names that are built from macros
            if _LIST_OF_NAMES.fullmatch(definition.name.upper()):
                mentions.append(value)
    mentions += [definition.name for definition in table if definition.used]
    return set(re.findall(r"[\w.]+", " ".join(mentions).upper()))


def _has_effect(definition: Definition, used: set[str]) -> bool:
    name = definition.name.upper()
    if name in used or (definition.location == ENVIRONMENT and _JOB_VARIABLES.fullmatch(name)):
        return True
    if is_enforced(name):
        return True
    subsystem, _, rest = name.partition(".")
    if settings.find(rest if subsystem in SUBSYSTEMS and rest else name):
        return True
    prefix, _, plain = name.rpartition(".")
    if prefix and prefix not in SUBSYSTEMS:
        return False
    return _FOR_SOME_SLOTS.sub("", plain) in used


def _why(name: str, guess: bool) -> str:
    prefix, dot, plain = name.rpartition(".")
    for reason, pattern in _NO_EFFECT.items():
        if re.fullmatch(pattern, name) or re.fullmatch(pattern, plain):
            return f"has no effect: {reason}"
    if prefix and prefix not in SUBSYSTEMS:
        return f"has no effect: the prefixes are {', '.join(SUBSYSTEMS)}"
    number = re.search(r"\d+", plain)
    known = [known.replace("<N>", number[0] if number else "1") for known in settings.declared()]
    likely = closest_name(plain, [*known, *DETECTED], 0.8) if guess else None
    hint = f"; did you mean {prefix}{dot}{likely}?" if likely and likely != plain else ""
    return f"is not a Kuntur setting and has no effect{hint}"
