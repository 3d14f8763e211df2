"""The pool at a glance, and its machines."""

from collections import Counter

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.client import RefusedError
from ....shared.client.browsing import STATUS_OF
from ...views.priorities import is_group
from ..charts import chart
from ..machines import STATES, Capacity, capacity
from ..visits import Visit

_SPANS = {"hour": 3600, "day": 86400, "week": 604800}
_MACHINES_AT_A_GLANCE = 8
_MACHINES_PER_PAGE = 100
_USERS_SHOWN = 12


def overview(visit: Visit) -> Response:
    span = visit.choice("span", _SPANS, "hour")
    facts = visit.schedd.overview(_SPANS[span])
    by_status = sum(map(Counter, facts.counts.values()), Counter[int]())
    return visit.show(
        "overview.html",
        pool=capacity(visit.schedd.ads("slots")),
        labels=STATES,
        shown=_MACHINES_AT_A_GLANCE,
        jobs={state: by_status[status] for state, status in STATUS_OF.items()},
        users=len(facts.counts),
        flocked=sorted(facts.flocked),
        spans=_SPANS,
        span=span,
        load=chart(facts.trend, {"busy": "In use", "cores": "In the pool"}),
        queue=chart(facts.trend, {"running": "Running", "idle": "Idle", "held": "Held"}),
    )


def machines(visit: Visit) -> Response:
    name, state = visit.text("pool"), visit.choice("state", STATES)
    try:
        pool = _capacity_of(visit, name)
    except RefusedError as error:
        raise HTTPException(502, str(error)) from None
    chosen = [machine for machine in pool.machines if state in ("", machine.state)]
    skip = visit.number("skip")
    return visit.show(
        "machines.html",
        name=name,
        pool=pool,
        labels=STATES,
        state=state,
        machines=chosen[skip:][:_MACHINES_PER_PAGE],
        paging=(skip, _MACHINES_PER_PAGE, len(chosen)),
    )


def shares(visit: Visit) -> Response:
    users = [ad for ad in visit.schedd.accounts() if not is_group(ad)]
    users.sort(key=lambda ad: (-ad.real("WeightedResourcesUsed"), -ad.real("AccumulatedUsage")))
    in_use = sum(ad.real("WeightedResourcesUsed") for ad in users)
    hidden = max(len(users) - _USERS_SHOWN, 0)
    return visit.show("parts/shares.html", users=users[:_USERS_SHOWN], hidden=hidden, in_use=in_use)


def flocked(visit: Visit) -> Response:
    name = visit.text("pool")
    jobs = visit.schedd.overview(0).flocked.get(name, 0)
    try:
        pool, problem = _capacity_of(visit, name), ""
    except RefusedError as error:
        pool, problem = Capacity([]), str(error)
    return visit.show("parts/flocked.html", name=name, jobs=jobs, pool=pool, problem=problem)


def _capacity_of(visit: Visit, pool: str) -> Capacity:
    with visit.schedd.in_pool(pool) as schedd:
        return capacity(schedd.ads("slots"))
