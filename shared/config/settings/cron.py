"""Scripts that add attributes to a machine's ad"""

import re

from ...job.arguments import QuotingError, split_plain, split_quoted
from ...job.environment import parse_delimited, parse_quoted
from ..setting import Setting, boolean, integer, one_of, optional, path, words

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def duration(value: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9})\s*([smh]?)", value.lower())
    if not found:
        raise ValueError("expected a time such as 30, 30s, 5m or 1h")
    return int(found[1]) * _UNITS[found[2]]


def arguments(value: str) -> list[str]:
    """In either notation of a submit description."""
    try:
        return split_quoted(_unquoted(value)) if value.startswith('"') else split_plain(value)
    except QuotingError as error:
        raise ValueError(str(error)) from None


def environment(value: str) -> dict[str, str]:
    try:
        return parse_quoted(_unquoted(value)) if value.startswith('"') else parse_delimited(value)
    except QuotingError as error:
        raise ValueError(str(error)) from None


def _unquoted(value: str) -> str:
    if not re.fullmatch(r'"(?:[^"]|"")*+"', value):
        raise ValueError("expected a closing double quote at the end, and any other doubled")
    return value[1:-1].replace('""', '"')


def name(value: str) -> str:
    if not re.fullmatch(r"([A-Za-z_]\w*)?", value, re.ASCII):
        raise ValueError("expected letters, digits and underscores")
    return value


def names(value: str) -> list[str]:
    return list(map(name, words(value)))


def numbers(value: str) -> list[int]:
    return list(map(integer, words(value)))


JOBLIST = Setting("STARTD_CRON_JOBLIST", names, "", "The names of the scripts.")
EXECUTABLE = Setting("STARTD_CRON_<NAME>_EXECUTABLE", optional(path), "", "The program to run.")
ARGS = Setting("STARTD_CRON_<NAME>_ARGS", arguments, "", "Its arguments.")
ENV = Setting("STARTD_CRON_<NAME>_ENV", environment, "", "Variables to add to the startd's own.")
CWD = Setting("STARTD_CRON_<NAME>_CWD", optional(path), "", "Its working folder.")
MODE = Setting(
    "STARTD_CRON_<NAME>_MODE",
    one_of("Periodic", "WaitForExit", "OneShot", "OnDemand"),
    "Periodic",
    "It runs each period, a period after it exits, once, or (as in HTCondor) never.",
)
PERIOD = Setting("STARTD_CRON_<NAME>_PERIOD", duration, "0", "Such as `30s`, `5m` or `1h`.")
PREFIX = Setting("STARTD_CRON_<NAME>_PREFIX", name, "", "Goes before each name that it prints.")
SLOTS = Setting("STARTD_CRON_<NAME>_SLOTS", numbers, "", "The slots it describes; by default all.")
KILL = Setting(
    "STARTD_CRON_<NAME>_KILL", boolean, "false", "Kill it if it still runs when it is next due."
)
RECONFIG = Setting(
    "STARTD_CRON_<NAME>_RECONFIG", boolean, "false", "Send it SIGHUP on `condor_reconfig`."
)
RECONFIG_RERUN = Setting(
    "STARTD_CRON_<NAME>_RECONFIG_RERUN", boolean, "false", "Run it afresh on `condor_reconfig`."
)
