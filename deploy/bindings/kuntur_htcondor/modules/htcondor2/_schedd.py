"""`Schedd`: submits, lists and changes jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from classad2 import ClassAd, ExprTree
from classad2._ad import expression_text

from kuntur.shared import client
from kuntur.shared.classad import parse
from kuntur.shared.client import Action, Selection
from kuntur.shared.client.api.jobs import JOB_OR_CLUSTER, JobSet, fetch_or_raise
from kuntur.shared.client.api.submission import build_clusters, queue_clusters
from kuntur.shared.job.spooling import MANIFEST
from kuntur.shared.job.submission import Cluster
from kuntur.shared.protocol.client.pool import Reschedule
from kuntur.shared.submit.description import Item

from ._enums import JobAction, JobStatus, QueryOpt, TransactionFlag
from ._errors import (
    HTCondorIOError,
    HTCondorLocateError,
    HTCondorTypeError,
    HTCondorValueError,
    htcondor_errors,
    missing,
    refuse,
)
from ._param import param
from ._submit import Submit

Constraint = str | bool | ExprTree | None
JobSpec = Iterable[str | int] | str | int | ExprTree

POOL_ATTRIBUTE = "KunturPool"  # in a located ad, the pool that the collector was asked about

_ACTIONS: dict[JobAction, Action] = {
    JobAction.Hold: "hold",
    JobAction.Release: "release",
    JobAction.Remove: "remove",
    JobAction.RemoveX: "forcex",
    JobAction.Vacate: "vacate",
    JobAction.VacateFast: "kill",
    JobAction.Suspend: "suspend",
    JobAction.Continue: "continue",
}


class SubmitResult:
    """The cluster that a submit has queued."""

    def __init__(self, cluster: Cluster, ad_type: type[ClassAd]) -> None:
        self._id, self._size = cluster.id, len(cluster.jobs)
        self._ad = ad_type._of({**cluster.ad, "ClusterId": str(cluster.id)})

    def cluster(self) -> int:
        return self._id

    def clusterad(self) -> ClassAd:
        """The attributes that its jobs share."""
        return self._ad

    def first_proc(self) -> int:
        return 0

    def num_procs(self) -> int:
        return self._size

    def __int__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        return f"Submitted {self._size} jobs to cluster {self._id}."


class Schedd:
    """This host's schedd, or the one whose ad `Collector.locate` gave.

    Each call has a connection of its own, so any thread may use it, also after the schedd restarts.
    """

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(self, location: Mapping[str, Any] | None = None) -> None:
        if location is not None and not (isinstance(location, Mapping) and "Name" in location):
            raise HTCondorTypeError("A schedd's location is the ad that Collector.locate gives.")
        self._name = location["Name"] if location else None
        self._pool = location.get(POOL_ATTRIBUTE) if location else None
        try:
            with self._connect() as schedd:
                self._user = schedd.info().user
        except HTCondorIOError as error:
            raise HTCondorLocateError(str(error)) from None

    @contextmanager
    def _connect(self) -> Iterator[client.Schedd]:
        with htcondor_errors(), client.Schedd(self._name, self._pool, param.load()) as schedd:
            yield schedd

    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: Iterable[Item] | None = None,
        queue: str | None = None,
    ) -> SubmitResult:
        """Queues all the jobs or none. `count` and `itemdata` overrule the queue statement."""
        with self._connect() as schedd:
            cluster = build_cluster(schedd, description, count, itemdata, queue)
            queue_clusters(schedd, [cluster], spool=spool)
        return SubmitResult(cluster, self._ad_type)

    def query(
        self,
        constraint: Constraint = "True",
        projection: Sequence[str] = (),
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: QueryOpt = QueryOpt.Default,
    ) -> list[Any]:
        """The ads of the queue's jobs, or whatever `callback` makes of each, leaving out None."""
        if others := opts & ~(QueryOpt.DefaultMyJobsOnly | QueryOpt.SummaryOnly):
            refuse(f"the query option {QueryOpt(others).name}", "Query the jobs, and group them.")
        owners = [self._user] if opts & QueryOpt.DefaultMyJobsOnly else []
        with self._connect() as schedd:
            selection = Selection(owners=owners, constraint=constraint_text(constraint))
            if opts & QueryOpt.SummaryOnly:
                ads = [self._summary(schedd, selection)]
            else:
                jobs = schedd.query(selection, attribute_names(projection), _limit(limit))
                ads = [self._ad_type._of(job.attributes()) for job in jobs]
        return [each for each in map(callback, ads) if each is not None] if callback else ads

    def _summary(self, schedd: client.Schedd, selection: Selection) -> ClassAd:
        states = [job.integer("JobStatus") for job in schedd.query(selection, ["JobStatus"])]
        counts = {status.name.title(): states.count(status) for status in JobStatus}
        del counts["Transferring_Output"]
        return self._ad_type({"MyType": "Summary", "Jobs": len(states), **counts})

    def history(
        self,
        constraint: Constraint = None,
        projection: Sequence[str] = (),
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> list[ClassAd]:
        """The jobs that have left the queue, newest first.

        It stops before the first job that `since` names: by its cluster, its id or an expression.
        As in HTCondor, a `match` of 0 sets no limit.
        """
        if found := JOB_OR_CLUSTER.fullmatch(str(since)):
            since = f"ClusterId == {found[1]}" + (f" && ProcId == {found[2]}" if found[2] else "")
        with self._connect() as schedd:
            jobs = schedd.history(
                Selection(constraint=constraint_text(constraint)),
                attribute_names(projection),
                _limit(match) or None,
                since=constraint_text(since),
            )
            return [self._ad_type._of(job.attributes()) for job in jobs]

    def act(
        self,
        action: JobAction,
        job_spec: JobSpec,
        reason: str | tuple[str, int | str] | None = None,
    ) -> ClassAd:
        """Holds, releases, removes or evicts jobs. The ad counts the outcomes.

        The reason for a hold may be a pair of its text and its `HoldReasonSubCode`.
        """
        if action not in _ACTIONS:
            raise HTCondorTypeError(f"{action!r} is not a JobAction.")
        text, subcode = reason if isinstance(reason, tuple) else (reason, 0)
        with self._connect() as schedd:
            selection = _selection(job_spec)
            text = text or "Python-initiated action"
            result = schedd.act(_ACTIONS[action], selection, text, int(subcode))
        return self._ad_type(
            {
                "TotalSuccess": result.done,
                "TotalAlreadyDone": result.already,
                "TotalBadStatus": result.wrong_state,
                "TotalPermissionDenied": result.denied,
                "TotalNotFound": max(len(selection.jobs) - sum(result), 0),
                "TotalError": 0,
                "TotalJobAds": sum(result),
                "TotalChangedAds": result.done,
            }
        )

    def edit(
        self,
        job_spec: JobSpec,
        attr: str,
        value: object,
        flags: TransactionFlag = TransactionFlag.Default,
    ) -> int:
        """Sets an attribute, and returns in how many jobs. A string is read as an expression."""
        # Every edit is stored and acted on at once, which is all that the other flags ask for.
        if flags & TransactionFlag.ShouldLog:
            refuse("events for edits", "Leave out TransactionFlag.ShouldLog.")
        with self._connect() as schedd:
            text = str(parse(value)) if isinstance(value, str) else expression_text(value)
            result = schedd.edit(_selection(job_spec), {attr: text})
        if result.denied:
            raise HTCondorIOError(
                f"Permission denied: {result.denied} of the jobs belong to others, "
                f"and {result.done} of yours were changed."
            )
        return result.done + result.already

    def reschedule(self) -> None:
        with self._connect() as schedd:
            schedd.call(Reschedule())

    def spool(self, result: SubmitResult | Iterable[ClassAd]) -> None:
        """Checks that the jobs were submitted with `spool=True`, which has sent their inputs."""
        ads = [result.clusterad()] if isinstance(result, SubmitResult) else result
        clusters = {str(ad["ClusterId"]) for ad in ads if "ClusterId" in ad}
        with self._connect() as schedd:
            plain = JobSet.of(clusters).selection(f"{MANIFEST} is undefined")
            if any(list(ask(plain, ["ProcId"], 1)) for ask in (schedd.query, schedd.history)):
                raise HTCondorValueError("These jobs were not submitted with spool=True.")

    def retrieve(self, job_spec: JobSpec) -> None:
        """Fetches spooled jobs' outputs and event logs. Completed jobs then leave the queue."""
        with self._connect() as schedd:
            fetch_or_raise(schedd, _selection(job_spec))

    jobEpochHistory = missing("a history of each run", "The job's event log has its runs.")
    daemonHistory = missing("a history of daemons", "Use `kuntur metrics`.")
    refreshGSIProxy = missing("grid proxies", "Send the proxy as an input file.")
    export_jobs = import_exported_job_results = unexport_jobs = missing(
        "exported jobs", "Use `kuntur backup` to move a queue."
    )
    queryUserAds = addUserRec = enableUserRec = disableUserRec = removeUserRec = missing(
        "user records", "Ask a Collector for AdType.Submitter."
    )


def build_cluster(
    schedd: client.Schedd,
    description: Submit,
    count: int,
    itemdata: Iterable[Item] | None,
    queue: str | None = None,
) -> Cluster:
    """The jobs of a description, in a cluster that is reserved on this connection."""
    if not isinstance(description, Submit):
        raise HTCondorTypeError(f"Submit a Submit, not a {type(description).__name__}.")
    if isinstance(itemdata, str | Mapping):
        raise HTCondorTypeError("itemdata has one value for each job; put this one in a list.")
    if not isinstance(count, int | None):
        raise HTCondorTypeError(f"The count of jobs is an integer, not {count!r}.")
    clusters = build_clusters(schedd, description._description(count, itemdata, queue))
    if not clusters:
        raise HTCondorValueError("The description makes no jobs, so nothing was queued.")
    return clusters[0]


def constraint_text(constraint: object) -> str:
    """The constraint, checked. It is empty if there is none."""
    if constraint is None or (isinstance(constraint, str) and not constraint.strip()):
        return ""
    return str(parse(constraint)) if isinstance(constraint, str) else expression_text(constraint)


def attribute_names(projection: Sequence[str] | None) -> list[str] | None:
    """None stands for all of them."""
    if isinstance(projection, str):
        projection = projection.replace(",", " ").split()
    return list(projection or ()) or None


def _limit(limit: int) -> int | None:
    return None if limit < 0 else limit


def _selection(job_spec: JobSpec) -> Selection:
    """Ids, or else a constraint. Neither selects every job by being empty."""
    if isinstance(job_spec, ExprTree) or (
        isinstance(job_spec, str) and not JOB_OR_CLUSTER.fullmatch(job_spec.strip())
    ):
        if not (text := constraint_text(job_spec)):
            raise HTCondorValueError('The constraint is empty. To select every job, use "true".')
        return Selection(constraint=text)
    return JobSet.of(list(job_spec) if isinstance(job_spec, tuple) else job_spec).selection()
