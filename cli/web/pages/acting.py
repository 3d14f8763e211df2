"""Holding, releasing and removing jobs."""

import re
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.client import Action, ActionResult, Selection
from ..rendering import plural
from ..visits import Visit, parse_job, redirect

_ACTIONS: dict[str, Action] = {"hold": "hold", "release": "release", "remove": "remove"}
_DONE = {"hold": "held", "release": "released", "remove": "removed"}
# The next page is told the outcome in numbers, so that a link cannot make it say anything else.
_OUTCOME = re.compile(rf"({'|'.join(_ACTIONS)})((?:-[0-9]{{1,9}}){{4}})")


class Notice(NamedTuple):
    text: str
    is_good: bool


def act(visit: Visit) -> Response:
    if not (action := visit.choice("action", _ACTIONS)):
        raise HTTPException(400, "The form names no action.")
    jobs = [parse_job(text) for text in visit.fields.get("job", [])]
    cluster, back = visit.number("cluster"), visit.local_path("back")
    result = ActionResult()
    if jobs or cluster:  # an empty selection would mean every job
        if action == "remove" and not visit.text("confirmed"):
            return visit.show("confirm.html", jobs=jobs, cluster=cluster, back=back)
        selection = Selection(jobs, [cluster] if cluster else [])
        result = visit.schedd.act(_ACTIONS[action], selection, "via kuntur web")
    outcome = "-".join(map(str, (action, *result)))
    return redirect(f"{back}{'&' if '?' in back else '?'}acted={outcome}")


def notice(visit: Visit) -> Notice | None:
    """What came of the action that led to this page."""
    if not (outcome := _OUTCOME.fullmatch(visit.text("acted"))):
        return None
    done, result = _DONE[outcome[1]], ActionResult(*map(int, outcome[2].split("-")[1:]))
    fates = (done, f"already {done}", f"not in a state to be {done}", "of other users left alone")
    told = [f"{plural(n, 'job')} {fate}." for n, fate in zip(result, fates, strict=True) if n]
    return Notice(" ".join(told) or "No job in the queue was chosen.", result.done > 0)
