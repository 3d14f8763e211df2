"""The requests behind `kuntur saved-results`. Each reaches the caller's own results alone."""

from collections.abc import Sequence
from typing import NamedTuple

from .request import ClientRequest


class SavedCluster(NamedTuple):
    """The saved results that one cluster's jobs made."""

    cluster: int
    results: int
    size: int
    last_used: float


class SavedResults(NamedTuple):
    """What a user's store holds, and the bytes that it may."""

    clusters: list[SavedCluster]
    quota: int


class ListSavedResults(ClientRequest[SavedResults], wire_name="saved_results", version=2):
    """Ask what has been saved for `reuse_results`."""


class ForgetResults(ClientRequest[int], wire_name="forget_results", version=2):
    """Delete the saved results that these jobs made, or all. The reply is their number."""

    clusters: Sequence[int]
    jobs: Sequence[tuple[int, int]]
    everything: bool
