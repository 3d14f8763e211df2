"""Telling from a past job's JSON, without reading it, that a filter cannot want the job."""

import re
from collections.abc import Callable
from functools import lru_cache

from ....shared.client.browsing import JobFilter

# From the texts of a cluster's attributes and of a job's own: false only if it is not wanted.
Sieve = Callable[[str, str], bool]

SEARCHED = ("jobbatchname", "dagnodename", "cmd", "args", "arguments")

_SEARCHED_VALUE = re.compile(rf'"(?:{"|".join(SEARCHED)})":"([^"\\]*(?:\\.[^"\\]*)*)')


def plain_word(text: str) -> str:
    """The longest part of a search that ClassAds and JSON write as it is, in lower case."""
    return max(re.findall(r"[a-z0-9_.+-]+", text.lower()), key=len, default="")


def sieve_for(wanted: JobFilter) -> Sieve:
    word, state = plain_word(wanted.text), wanted.state
    shared_text = lru_cache(64)(_searched)

    def may_meet(shared: str, own: str) -> bool:
        if state and (state == "removed") != ('"JobStatus":"3"' in own):
            return False
        if state == "failed" and '"ExitCode":"0"' in own and '"ExitBySignal":"true"' not in own:
            return '"JobSuccessExitCode":' in shared + own
        return not word or word in shared_text(shared) or word in _searched(own)

    return may_meet


def _searched(text: str) -> str:
    """No more than that: where a page ends must not depend on anyone's environment."""
    return " ".join(_SEARCHED_VALUE.findall(text.lower()))
