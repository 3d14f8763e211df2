"""The forms that hold, release and remove jobs."""

import re
from typing import NamedTuple, cast

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.client import Action, ActionResult, Selection
from ....shared.client.text import plural
from ....shared.protocol.client.web import STATUS_OF, JobState
from ..page_request import PageRequest, parse_job, redirect

_ACTIONS: dict[str, Action] = {"hold": "hold", "release": "release", "remove": "remove"}
# In the order of the fields of ActionResult.
_OUTCOME_WORDS = {
    "hold": ("held", "already held", "already ended"),
    "release": ("released", "already released", "not on hold"),
    "remove": ("removed", "already removed", "already ended"),
}
# The next page is told the outcome in numbers, so that a link cannot make it say anything else.
_OUTCOME = re.compile(rf"({'|'.join(_ACTIONS)})((?:-[0-9]{{1,9}}){{4}})")


class ActionNotice(NamedTuple):
    """The line that tells the next page's reader what an action did."""

    text: str
    tone: str  # a class of the style sheet


def act(request: PageRequest) -> Response:
    if not (action := request.choice("action", _ACTIONS)):
        raise HTTPException(400, "The form names no action.")
    jobs = [parse_job(text) for text in request.fields.get("job", [])]
    cluster, back = request.number("cluster"), request.local_path("back")
    state = request.choice("state", STATUS_OF)
    result = ActionResult()
    if jobs or cluster:  # an empty selection would mean every job
        if action == "remove" and not request.text("confirmed"):
            return request.show("confirm.html", jobs=jobs, cluster=cluster, state=state, back=back)
        selection = Selection(jobs, [cluster] if cluster else [])
        if cluster and state:
            selection = _on_tab(cluster, cast(JobState, state))
        result = request.schedd.act(_ACTIONS[action], selection, "via kuntur web")
    outcome = "-".join(map(str, (action, *result)))
    return redirect(f"{back}{'&' if '?' in back else '?'}acted={outcome}")


def notice(request: PageRequest) -> ActionNotice | None:
    """What came of the action that led to this page."""
    if not (outcome := _OUTCOME.fullmatch(request.text("acted"))):
        return None
    result = ActionResult(*map(int, outcome[2].split("-")[1:]))
    words = (*_OUTCOME_WORDS[outcome[1]], "of other users left alone")
    told = [f"{plural(n, 'job')} {word}." for n, word in zip(result, words, strict=True) if n]
    tone = "bad" if result.denied else "good" if result.done else "idle"
    return ActionNotice(" ".join(told) or "No job in the queue was chosen.", tone)


def _on_tab(cluster: int, state: JobState) -> Selection:
    """What that tab of a cluster's page lists, which for a DAG includes its nodes."""
    listed = f"ClusterId == {cluster} || DAGManJobId =?= {cluster}"
    return Selection(constraint=f"({listed}) && JobStatus == {STATUS_OF[state]:d}")
