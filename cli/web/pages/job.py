"""A job's page, and its parts."""

from starlette.responses import Response

from ...why.explain import explain
from ...why.text import MOST_GROUPS
from ..jobs import facts, row
from ..timeline import is_whole, steps
from ..visits import Visit, parse_job
from .acting import notice

_STEPS_SHOWN = 200


def summary(visit: Visit) -> Response:
    job = row(visit.job)
    return visit.show("job.html", job=job, facts=facts(job), notice=notice(visit))


def attributes(visit: Visit) -> Response:
    listed = sorted(visit.job.attributes().items(), key=lambda item: item[0].lower())
    return visit.show("attributes.html", job=row(visit.job), notice=notice(visit), listed=listed)


def timeline(visit: Visit) -> Response:
    job = row(visit.job)
    events = [] if visit.is_unborn else visit.schedd.job_events(visit.job_id)
    told = steps(job, events)
    hidden = max(len(told) - _STEPS_SHOWN, 0)
    return visit.show(
        "parts/timeline.html",
        steps=told[hidden:],
        hidden=hidden,
        is_whole=visit.is_unborn or is_whole(events),
    )


def why(visit: Visit) -> Response:
    subject = parse_job(visit.text("job"))
    return visit.show("parts/why.html", answer=explain(visit.schedd, subject), shown=MOST_GROUPS)
