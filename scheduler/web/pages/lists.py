"""The queue and the history, filtered and paged by the schedd."""

from collections import Counter
from typing import cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.classad import ClassAdSyntaxError, parse
from ....shared.client import Selection
from ....shared.client.job_ads import is_dag
from ....shared.client.selection import is_id
from ....shared.client.why.explain import explain
from ....shared.client.why.explanation import MAX_GROUPS
from ....shared.config.settings import tools as settings
from ....shared.protocol.client import web
from ....shared.protocol.client.diagnosis import SimilarJobs
from ..job_rows import ROW_NEEDS, job_row
from ..page_request import PageRequest, parse_job, redirect
from .actions import notice

_JOBS_PER_PAGE = 50
_QUEUE_STATES: tuple[web.JobState, ...] = ("running", "idle", "held", "suspended")
_PAST_STATES: tuple[web.JobState, ...] = ("succeeded", "failed", "removed")


def queue(request: PageRequest) -> Response:
    return _list(request, past=False)


def history(request: PageRequest) -> Response:
    return _list(request, past=True)


def find(request: PageRequest) -> Response:
    """Goes to a job or a cluster by its number, or searches the queue."""
    text = request.text("q").strip()
    if not is_id(text):
        return redirect(request.link("/queue", q=text))
    if "." in text:
        return redirect(f"/jobs/{parse_job(text)}")
    cluster = request.number("q")
    is_queued = list(request.schedd.query(Selection(clusters=[cluster]), [], 1))
    return redirect(request.link("/queue" if is_queued else "/history", cluster=cluster))


def _list(request: PageRequest, *, past: bool) -> Response:
    values = {"past": past, "states": _PAST_STATES if past else _QUEUE_STATES}
    values |= {"user": _user(request), "notice": notice(request)}
    try:
        wanted = _filter(request)
    except HTTPException as error:
        return request.show("list.html", 400, problem=error.detail, counts={}, **values)
    before, after = request.text("before"), request.text("after")
    start = parse_job(before or after) if before or after else None
    # One request gives both the tabs' counts and the Why, so that they agree.
    classes = _classify(request, wanted.cluster) if wanted.cluster else []
    page = request.schedd.page(
        web.GetJobPage(past, wanted, ROW_NEEDS, _JOBS_PER_PAGE, after=start, backwards=bool(before))
    )
    first = request.link(before=None, after=None)
    if before and not page.resume:
        return redirect(first)
    rows = [job_row(ad) for ad in page.jobs][:: -1 if before else 1]
    newer, older = (rows[0].id, rows[-1].id) if rows else (start, start)
    newer, older = (page.resume, older) if before else (start and newer, page.resume)
    why = explain(request.schedd, wanted.cluster, classes) if classes and not start else None
    counts = _counts(request, wanted, classes, past=past)
    return request.show(
        "list.html",
        problem="",
        wanted=wanted,
        rows=rows,
        can_choose=not past and any(request.owns(job.ad) for job in rows),
        total=counts.get(wanted.state or "", page.total),
        explanation=why,
        has_results=bool(classes) and request.owns(classes[0].ad),
        shown=MAX_GROUPS,
        is_cut_short=page.resume and len(rows) < _JOBS_PER_PAGE,
        counts=counts,
        first=first if start else "",
        previous=newer and request.link(before=newer, after=None),
        next=older and request.link(before=None, after=older),
        **values,
    )


def _user(request: PageRequest) -> str:
    """Whose jobs to list: as in condor_q, one's own, but for a superuser or a named cluster."""
    info = request.user_info
    assert info is not None
    own = "" if info.is_superuser or request.text("cluster") else info.user
    return request.text("user", own).strip()


def _filter(request: PageRequest) -> web.JobFilter:
    if constraint := request.text("constraint").strip():
        try:
            parse(constraint)
        except ClassAdSyntaxError as error:
            raise HTTPException(400, f"The constraint is not a valid expression: {error}") from None
    state = cast(web.JobState | None, request.choice("state", web.STATUS_OF) or None)
    text = request.text("q").strip()
    return web.JobFilter(_user(request), request.number("cluster"), state, text, constraint)


def _classify(request: PageRequest, cluster: int) -> list[SimilarJobs]:
    stalled_after = request.schedd.config[settings.JOB_STALLED_AFTER]
    return request.schedd.classify(Selection(clusters=[cluster]), stalled_after, dag=cluster)


def _counts(
    request: PageRequest, wanted: web.JobFilter, classes: list[SimilarJobs], *, past: bool
) -> dict[str, int]:
    """The number of jobs on each tab, or nothing if that would need a search."""
    if wanted.text or wanted.constraint or (past and (not classes or is_dag(classes[0].ad))):
        return {}
    totals: Counter[str] = Counter()
    for job_class in classes:
        is_listed = job_class.status.place == ("history" if past else "queue")
        if is_listed and wanted.owner in ("", job_class.ad.string("Owner")):
            totals[web.state_of(job_class.ad)] += len(job_class.jobs)
    if not wanted.cluster:
        states = {status.value: state for state, status in web.STATUS_OF.items()}
        for owner, counts in request.schedd.call(web.GetOverview(0)).counts.items():
            for status, number in counts.items() if wanted.owner in ("", owner) else ():
                totals[states.get(status, "running")] += number
    tabs = _PAST_STATES if past else _QUEUE_STATES
    return {"": totals.total(), **{state: totals[state] for state in tabs}}
