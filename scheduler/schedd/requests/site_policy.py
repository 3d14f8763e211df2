"""Holds requests to the site's policy: who may make them, and what their jobs must be."""

from collections.abc import Callable, Iterable
from typing import Any

from ....shared.classad import Attributes, ClassAd, references
from ....shared.classad.memo import Memo
from ....shared.config.site_policy.access import AccessLevel
from ....shared.config.site_policy.job_rules import JobRules
from ....shared.config.site_policy.transforms import TransformDraft
from ....shared.job.status import JobStatus
from ....shared.job.transformed import Changes, own_changes, recording, undoing, with_changes
from ....shared.macros import MacroError
from ....shared.protocol.client import diagnosis, events, jobs, pool, results, spool, web
from ....shared.protocol.client.request import ClientRequest
from ....shared.protocol.client.saved_results import ListSavedResults
from ..jobs import Job
from ..queue.index import JobIndex
from . import job_checks
from .session import RequestError, Session

# Any request that is not named here needs WRITE, so a new one is closed to those who are barred.
_LEVELS: dict[type[ClientRequest[Any]], AccessLevel | None] = {
    # These come from the web server and the master, whose accounts are of no concern.
    **dict.fromkeys((web.LogIn, web.LogOut, pool.WindDown)),
    **dict.fromkeys(
        (
            *(jobs.QueryJobs, jobs.QueryHistory, jobs.SummarizeQueue, jobs.WasSubmitted),
            *(jobs.PeekAtJob, jobs.FindUnmatchable, jobs.GetLatestClusters, jobs.NoteWatched),
            *(pool.GetScheddInfo, pool.LocateSchedd, pool.GetCommitError, pool.GetStuckLogs),
            *(pool.QueryAds, pool.QuerySlots, pool.GetMetrics, pool.GetAccounts),
            pool.GetWorkerSources,
            *(results.ListJobColumns, results.ListClustersInFolder, results.ReadResultFiles),
            ListSavedResults,
            *(spool.ListSpooledOutputs, spool.ReadSpooledOutputs, spool.MarkFetched),
            *(diagnosis.ClassifyJobs, diagnosis.GetMatchOutlooks, diagnosis.GetClusterUsage),
            *(events.FollowEvents, events.GetJobEvents),
            *(web.IssueToken, web.ListTokens, web.RevokeTokens),
            *(web.GetOverview, web.GetJobPage, web.ReadJobFile),
        ),
        AccessLevel.READ,
    ),
    **dict.fromkeys(
        (pool.DrainMachine, pool.CancelMachineDrain, pool.VacateMachine, pool.EditAccount),
        AccessLevel.ADMINISTRATOR,
    ),
}
_MAX_WARNINGS = 20
_NO_SLOT = ClassAd()


def check_access(session: Session, request: ClientRequest[Any]) -> None:
    access = session.options().access
    if access.is_open or (level := _LEVELS.get(type(request), AccessLevel.WRITE)) is None:
        return
    if objection := access.objection(session.user, level, session.relayed_from):
        raise RequestError(f"Permission denied: {objection}. Ask this pool's administrator.")


def schedd_ad(index: JobIndex) -> ClassAd:
    """What a requirement may know of the schedd."""
    totals, ad = index.totals(), ClassAd()
    ad.set("TotalJobAds", totals.total())
    for status in (JobStatus.IDLE, JobStatus.RUNNING, JobStatus.HELD):
        ad.set(f"Total{status.name.title()}Jobs", totals[status])
    return ad


class ClusterPolicy:
    """Transforms the jobs of one new cluster, and checks them against the requirements.

    The work is done once for all jobs that agree in what it reads.
    """

    def __init__(self, rules: JobRules, submitted: ClassAd, schedd: ClassAd) -> None:
        self._rules, self._submitted, self._schedd = rules, submitted, schedd
        self.warnings: dict[str, None] = {}
        self._shared = self._transform(ClassAd({"ProcId": "0"}, submitted), ("ProcId",))
        recorded = self._shared | recording(submitted, self._shared)
        self.ad = ClassAd(with_changes(submitted.own(), recorded))  # the cluster's
        texts = [each.definition.value for each in rules.transforms]
        is_random = (
            "random" in " ".join([*texts, *(e.condition for e in rules.requirements)]).lower()
        )
        self._changes_of = self._find_changes if is_random else Memo(self._find_changes)
        self._check = self._check_job if is_random else Memo(self._check_job)

    def admit(self, own: Attributes) -> Attributes:
        """Return a job's own attributes after the transforms, or refuse the job."""
        if self._rules.transforms:
            changes = self._changes_of(ClassAd(own, self._submitted), _NO_SLOT, tuple(own))
            own = with_changes(own, changes) if changes else own
        if self._rules.requirements and (refusal := self._check(ClassAd(own, self.ad), _NO_SLOT)):
            job = f"{self.ad.integer('ClusterId')}.{own['ProcId']}"
            raise RequestError(
                f"{refusal}\nThe pool's policy refuses job {job}. Nothing was queued."
            )
        return own

    def _find_changes(self, job: ClassAd, _: ClassAd, own_names: Iterable[str]) -> Changes:
        changes = self._transform(job, own_names)
        return own_changes(job, changes, self._shared, self.ad) | recording(job, changes, self.ad)

    def _transform(self, job: ClassAd, own_names: Iterable[str]) -> Changes:
        draft = TransformDraft(job, [*self._submitted.own_names(), *own_names])
        try:
            for transform in self._rules.transforms:
                transform.apply(draft)
            changes = {name: text for name, text in draft.changes.items() if text != job.text(name)}
            for name in changes:
                if name.lower() in job_checks.IDENTITY:
                    raise RequestError(f"only the schedd sets {name}")
            job_checks.check_attributes({name: text for name, text in changes.items() if text})
        except (MacroError, RequestError) as error:
            raise RequestError(
                f"The pool's job transforms fail on this job: {error}\nNothing was queued."
            ) from None
        return changes

    def _check_job(self, job: ClassAd, _: ClassAd) -> str | None:
        for requirement in self._rules.requirements:
            if (objection := requirement.objection(job, self._schedd)) is None:
                continue
            if not requirement.is_warning:
                return objection
            if len(self.warnings) < _MAX_WARNINGS:
                self.warnings[objection] = None
        return None


def is_charged_by_site(job: ClassAd) -> bool:
    """Whether a transform has chosen the job's accounting group, which then needs no check."""
    return "accountinggroup" in map(str.lower, undoing(job))


def check_editable(session: Session, changes: Attributes) -> None:
    rules = session.options().job_rules
    for name in changes:
        if name.lower() in rules.immutable:
            setting = "IMMUTABLE_JOB_ATTRS"
        elif name.lower() in rules.protected and not session.is_superuser:
            setting = "PROTECTED_JOB_ATTRS"
        else:
            continue
        raise RequestError(f'Update of attribute "{name}" is not allowed ({setting}).')


def edit_check(
    session: Session, changes: Attributes, index: JobIndex
) -> Callable[[Job, str], None]:
    """A function of a job and a refusal's last sentence, which holds an edit to the requirements.

    It refuses an edit by which one of the caller's own jobs would fail one. A job that is older
    than a requirement may fail it already, and can still be edited in what that does not read.
    """
    binding = [each for each in session.options().job_rules.requirements if not each.is_warning]
    if not binding:
        return lambda _job, _outcome: None
    schedd, edited_names = schedd_ad(index), set(map(str.lower, changes))

    def find_objection(job: ClassAd, _: ClassAd) -> str | None:
        edited = ClassAd(changes, job)
        for requirement in binding:
            if objection := requirement.objection(edited, schedd):
                read = set().union(*references(edited, [requirement.condition]))
                if read & edited_names or requirement.objection(job, schedd) is None:
                    return objection
        return None

    objection_to = Memo(find_objection)

    def check(job: Job, outcome: str) -> None:
        if job.cluster.owner == session.user and (objection := objection_to(job.ad, _NO_SLOT)):
            refusal = f"The pool's policy refuses this edit of job {job.id}. {outcome}"
            raise RequestError(f"{objection}\n{refusal}")

    return check
