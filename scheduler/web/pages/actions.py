"""Holding, releasing and removing jobs."""

import re
from typing import NamedTuple, cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.client import Action, ActionResult, Selection
from ....shared.client.browsing import STATUS_OF, JobState
from ..rendering import plural
from ..visits import Visit, parse_job, redirect

_ACTIONS: dict[str, Action] = {"hold": "hold", "release": "release", "remove": "remove"}
# In the order of the fields of ActionResult.
_FATES = {
    "hold": ("held", "already held", "already ended"),
    "release": ("released", "already released", "not on hold"),
    "remove": ("removed", "already removed", "already ended"),
}
# The next page is told the outcome in numbers, so that a link cannot make it say anything else.
_OUTCOME = re.compile(rf"({'|'.join(_ACTIONS)})((?:-[0-9]{{1,9}}){{4}})")


class Notice(NamedTuple):
    text: str
    tone: str  # a class of the style sheet


def act(visit: Visit) -> Response:
    if not (action := visit.choice("action", _ACTIONS)):
        raise HTTPException(400, "The form names no action.")
    jobs = [parse_job(text) for text in visit.fields.get("job", [])]
    cluster, back = visit.number("cluster"), visit.local_path("back")
    state = visit.choice("state", STATUS_OF)
    result = ActionResult()
    if jobs or cluster:  # an empty selection would mean every job
        if action == "remove" and not visit.text("confirmed"):
            return visit.show("confirm.html", jobs=jobs, cluster=cluster, state=state, back=back)
        selection = Selection(jobs, [cluster] if cluster else [])
        if cluster and state:
            selection = _on_tab(cluster, cast(JobState, state))
        result = visit.schedd.act(_ACTIONS[action], selection, "via kuntur web")
    outcome = "-".join(map(str, (action, *result)))
    return redirect(f"{back}{'&' if '?' in back else '?'}acted={outcome}")


def notice(visit: Visit) -> Notice | None:
    """What came of the action that led to this page."""
    if not (outcome := _OUTCOME.fullmatch(visit.text("acted"))):
        return None
    result = ActionResult(*map(int, outcome[2].split("-")[1:]))
    fates = (*_FATES[outcome[1]], "of other users left alone")
    told = [f"{plural(n, 'job')} {fate}." for n, fate in zip(result, fates, strict=True) if n]
    tone = "bad" if result.denied else "good" if result.done else "idle"
    return Notice(" ".join(told) or "No job in the queue was chosen.", tone)


def _on_tab(cluster: int, state: JobState) -> Selection:
    """What that tab of a cluster's page lists, which for a DAG includes its nodes."""
    listed = f"ClusterId == {cluster} || DAGManJobId =?= {cluster}"
    return Selection(constraint=f"({listed}) && JobStatus == {STATUS_OF[state]:d}")
