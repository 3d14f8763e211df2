"""The queue and the history, filtered and paged by the schedd."""

from collections import Counter
from typing import cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.classad import ClassAdSyntaxError, parse
from ....shared.client import Selection
from ....shared.client.browsing import STATUS_OF, JobFilter, JobState, state_of
from ....shared.client.standing import Crowd
from ....shared.config.settings import commands as settings
from ...selecting import is_id
from ...why.dag import is_dag
from ...why.explain import explain
from ...why.text import MOST_GROUPS
from ..jobs import ROW_NEEDS, row
from ..visits import Visit, parse_job, redirect
from .acting import notice

_JOBS_PER_PAGE = 50
_QUEUE_STATES: tuple[JobState, ...] = ("running", "idle", "held", "suspended")
_PAST_STATES: tuple[JobState, ...] = ("succeeded", "failed", "removed")


def queue(visit: Visit) -> Response:
    return _list(visit, past=False)


def history(visit: Visit) -> Response:
    return _list(visit, past=True)


def find(visit: Visit) -> Response:
    """Goes to a job or a cluster by its number, or searches the queue."""
    text = visit.text("q").strip()
    if not is_id(text):
        return redirect(visit.link("/queue", q=text))
    if "." in text:
        return redirect(f"/jobs/{parse_job(text)}")
    cluster = visit.number("q")
    is_queued = list(visit.schedd.query(Selection(clusters=[cluster]), [], 1))
    return redirect(visit.link("/queue" if is_queued else "/history", cluster=cluster))


def _list(visit: Visit, *, past: bool) -> Response:
    values = {"past": past, "states": _PAST_STATES if past else _QUEUE_STATES}
    values |= {"user": _user(visit), "notice": notice(visit)}
    try:
        wanted = _filter(visit)
    except HTTPException as error:
        return visit.show("list.html", 400, problem=error.detail, counts={}, **values)
    before, after = visit.text("before"), visit.text("after")
    start = parse_job(before or after) if before or after else None
    # One census gives both the tabs' counts and the Why, so that they agree.
    crowds = _census(visit, wanted.cluster) if wanted.cluster else []
    page = visit.schedd.page(
        wanted, ROW_NEEDS, _JOBS_PER_PAGE, past=past, after=start, backwards=bool(before)
    )
    first = visit.link(before=None, after=None)
    if before and not page.resume:
        return redirect(first)
    rows = [row(ad) for ad in page.jobs][:: -1 if before else 1]
    newer, older = (rows[0].id, rows[-1].id) if rows else (start, start)
    newer, older = (page.resume, older) if before else (start and newer, page.resume)
    counts = _counts(visit, wanted, crowds, past=past)
    return visit.show(
        "list.html",
        problem="",
        wanted=wanted,
        rows=rows,
        can_choose=not past and any(visit.owns(job.ad) for job in rows),
        total=counts.get(wanted.state or "", page.total),
        answer=explain(visit.schedd, wanted.cluster, crowds) if crowds and not start else None,
        shown=MOST_GROUPS,
        is_cut_short=page.resume and len(rows) < _JOBS_PER_PAGE,
        counts=counts,
        first=first if start else "",
        previous=newer and visit.link(before=newer, after=None),
        next=older and visit.link(before=None, after=older),
        **values,
    )


def _user(visit: Visit) -> str:
    """As with condor_q: one's own jobs, unless one is a superuser or names a cluster."""
    assert visit.who is not None
    own = "" if visit.who.is_superuser or visit.text("cluster") else visit.who.user
    return visit.text("user", own).strip()


def _filter(visit: Visit) -> JobFilter:
    if constraint := visit.text("constraint").strip():
        try:
            parse(constraint)
        except ClassAdSyntaxError as error:
            raise HTTPException(400, f"The constraint is not a valid expression: {error}") from None
    state = cast(JobState | None, visit.choice("state", STATUS_OF) or None)
    text = visit.text("q").strip()
    return JobFilter(_user(visit), visit.number("cluster"), state, text, constraint)


def _census(visit: Visit, cluster: int) -> list[Crowd]:
    stalled_after = visit.schedd.config[settings.JOB_STALLED_AFTER]
    return visit.schedd.census(Selection(clusters=[cluster]), stalled_after, dag=cluster)


def _counts(visit: Visit, wanted: JobFilter, crowds: list[Crowd], *, past: bool) -> dict[str, int]:
    """For the tabs, where they need no search."""
    if wanted.text or wanted.constraint or (past and (not crowds or is_dag(crowds[0].ad))):
        return {}
    totals: Counter[str] = Counter()
    for crowd in crowds:
        is_listed = crowd.standing.place == ("history" if past else "queue")
        if is_listed and wanted.owner in ("", crowd.ad.string("Owner")):
            totals[state_of(crowd.ad)] += len(crowd.jobs)
    if not wanted.cluster:
        states = {status.value: state for state, status in STATUS_OF.items()}
        for owner, counts in visit.schedd.overview(0).counts.items():
            for status, number in counts.items() if wanted.owner in ("", owner) else ():
                totals[states.get(status, "running")] += number
    tabs = _PAST_STATES if past else _QUEUE_STATES
    return {"": totals.total(), **{state: totals[state] for state in tabs}}
