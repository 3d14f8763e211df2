"""A Kuntur pool, with the interface of version 1 of HTCondor's Python bindings.

It adds transactions, `xquery`, `SecMan` and finer errors to `htcondor2`, and gives `classad`'s ads.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self

import classad
import classad2
import htcondor2
from htcondor2 import (
    AdTypes,
    Credd,
    CredTypes,
    DaemonTypes,
    DrainTypes,
    FileTransferEventType,
    JobAction,
    JobEvent,
    JobStatus,
    Negotiator,
    QueryOpts,
    RemoteParam,
    Startd,
    SubmitResult,
    TransactionFlags,
    enable_debug,
    enable_log,
    param,
    platform,
    reload_config,
    send_command,
    version,
)
from htcondor2._errors import (
    HTCondorEnumError,
    HTCondorException,
    HTCondorInternalError,
    HTCondorIOError,
    HTCondorLocateError,
    HTCondorReplyError,
    HTCondorTypeError,
    HTCondorValueError,
    htcondor_errors,
    missing,
    refuse,
)
from htcondor2._schedd import Constraint, build_cluster

from kuntur.shared.client.api.submission import queue_clusters
from kuntur.shared.job.submission import Cluster
from kuntur.shared.submit.description import Item
from kuntur.shared.version import HTCONDOR_VERSION

__all__ = [
    "AdTypes",
    "Collector",
    "CredTypes",
    "Credd",
    "DaemonTypes",
    "DrainTypes",
    "FileTransferEventType",
    "HTCondorEnumError",
    "HTCondorException",
    "HTCondorIOError",
    "HTCondorInternalError",
    "HTCondorLocateError",
    "HTCondorReplyError",
    "HTCondorTypeError",
    "HTCondorValueError",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "Negotiator",
    "QueryOpts",
    "RemoteParam",
    "Schedd",
    "SecMan",
    "Startd",
    "Submit",
    "SubmitResult",
    "Transaction",
    "TransactionFlags",
    "enable_debug",
    "enable_log",
    "param",
    "platform",
    "reload_config",
    "send_command",
    "version",
]
__version__ = HTCONDOR_VERSION


class _NamedEnum(IntEnum):
    """Prints as its name. Scripts compare `str(event.type)` with names."""

    def __str__(self) -> str:
        return self.name


if TYPE_CHECKING:
    from htcondor2 import JobEventType
else:
    JobEventType = _NamedEnum(
        "JobEventType", {each.name: each.value for each in htcondor2.JobEventType}, module=__name__
    )
    JobEventType.names = {each.name: each for each in JobEventType}
    JobEventType.values = {each.value: each for each in JobEventType}


class Transaction:
    """Collects the jobs of a `with` block, and queues them if it ends without an error."""

    def __init__(self, schedd: Schedd) -> None:
        self._lock = threading.Lock()
        self._clusters: list[Cluster] | None = []
        self._exits = ExitStack()
        self._connection = self._exits.enter_context(schedd._connect())

    def _add(self, description: Submit, count: int, itemdata: Iterable[Item] | None) -> Cluster:
        with self._lock, htcondor_errors():
            if self._clusters is None:
                raise HTCondorValueError("The transaction has ended. Queue jobs inside its block.")
            self._clusters.append(build_cluster(self._connection, description, count, itemdata))
            return self._clusters[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._lock, self._exits:
            clusters, self._clusters = self._clusters, None
            if clusters and error_type is None:
                queue_clusters(self._connection, clusters)


class Submit(htcondor2.Submit):
    """Submit keys and macros, whose names ignore case, and at most one queue statement."""

    _ad_type = classad.ClassAd

    def __setitem__(self, name: str, value: object) -> None:
        if name.lower() == "queue":  # version 1 ignores this key, so working scripts have it
            warnings.warn("The key `queue` has no effect. Give the submit a count.", stacklevel=2)
        else:
            super().__setitem__(name, value)

    def itemdata(self, qargs: str | None = None) -> Iterator[dict[str, str]]:
        """As in `htcondor2`, but empty for a statement that has only a count."""
        return super().itemdata(qargs) or iter(())

    def queue(self, txn: Transaction, count: int = 0, ad_results: list[Any] | None = None) -> int:
        """Adds a cluster to the transaction, and returns its id. The ads join `ad_results`."""
        cluster = txn._add(self, count, None)
        if ad_results is not None:
            ad_results += self._job_ads(cluster)
        return cluster.id

    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: Iterable[Item] | None = None
    ) -> SubmitResult:
        """Adds a cluster with `count` jobs for each item to the transaction."""
        return SubmitResult(txn._add(self, count, itemdata), self._ad_type)


class Schedd(htcondor2.Schedd):
    """This host's schedd, or the one whose ad `Collector.locate` gave."""

    _ad_type = classad.ClassAd

    def __init__(self, location_ad: classad2.ClassAd | None = None) -> None:
        super().__init__(location_ad)

    def transaction(self, flags: int = 0, continue_txn: bool = False) -> Transaction:
        """Makes the submits of a `with` block all or nothing. Edits are not part of it."""
        if continue_txn:
            refuse("nested transactions", "Pass the open transaction on.")
        if flags & TransactionFlags.ShouldLog:
            refuse("events for edits", "Leave out TransactionFlags.ShouldLog.")
        return Transaction(self)

    def query(
        self,
        constraint: Constraint = "true",
        projection: Sequence[str] = (),
        *more: Any,
        **named: Any,
    ) -> list[Any]:
        """As in `htcondor2`. Older releases called the projection `attr_list`."""
        return super().query(constraint, named.pop("attr_list", projection), *more, **named)

    def xquery(
        self,
        constraint: Constraint = "true",
        projection: Sequence[str] = (),
        limit: int = -1,
        opts: QueryOpts = QueryOpts.Default,
        *,
        requirements: Constraint = None,
    ) -> Iterator[classad.ClassAd]:
        """`query` as an iterator. `requirements` is another name for the constraint."""
        chosen = constraint if requirements is None else requirements
        return iter(self.query(chosen, projection, limit=limit, opts=opts))

    def history(self, *arguments: Any, **named: Any) -> Any:
        """As in `htcondor2`, but an iterator. `requirements` is another name for the constraint."""
        if "requirements" in named:
            named["constraint"] = named.pop("requirements")
        return iter(super().history(*arguments, **named))

    submitMany = missing("submitting raw ads", "Describe the jobs with a Submit.")


class Collector(htcondor2.Collector):
    """This host's pool, or one that it flocks to."""

    _ad_type = classad.ClassAd


class JobEventLog(htcondor2.JobEventLog):
    """An iterator over a log's events, which gives each once. A pickled one keeps its place."""

    _ad_type = classad.ClassAd
    _event_type = JobEventType


class SecMan:
    """Of HTCondor's security manager, only `ping`. Kuntur's callers need no credentials."""

    def ping(self, ad: classad2.ClassAd, command: str = "DC_NOP") -> classad.ClassAd:
        """Checks that a located daemon is there, and says whom the schedd takes the caller for."""
        return classad.ClassAd(htcondor2.ping(ad, command))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    setConfig = setGSICredential = setPoolPassword = setTag = setToken = missing(
        "credentials for its schedd", "The kernel tells the schedd who is calling."
    )
