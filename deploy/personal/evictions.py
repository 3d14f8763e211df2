"""Tells the user what stopping a personal pool does to the jobs that run in it."""

import contextlib
import threading
from collections.abc import Iterator, Sequence

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.client.job_ads import is_dag, job_id
from ...shared.client.text import job_ranges, plural, rough_duration
from ...shared.errors import KunturError
from ...shared.job.status import ON_A_MACHINE
from ..home import Home, Say

_TIMEOUT_SECONDS = 2.5
_RUNNING = " || ".join(f"JobStatus == {status:d}" for status in sorted(ON_A_MACHINE))
_FIELDS = ("ClusterId", "ProcId", "JobUniverse", "Cmd", "RemotePool", "ShadowBday", "ServerTime")
_GUESTS = 'JobId =!= undefined && regexp("@flock[.]", RemoteUser)'


def report_evictions(home: Home, say: Say) -> None:
    """Say which jobs will be evicted. It gives up soon, since a hung pool must still stop."""
    answers: list[list[str]] = []

    def ask() -> None:
        with contextlib.suppress(KunturError, OSError), Schedd(config=home.load_config()) as schedd:
            jobs = list(schedd.query(Selection(constraint=_RUNNING), _FIELDS))
            answers.append(list(_describe_evictions(jobs)))
            if guests := len(list(schedd.ads("slots", _GUESTS))):
                answers[0].append(f"Evicting {plural(guests, 'job')} of pools that flock here.")

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_TIMEOUT_SECONDS)
    for line in (
        answers[0] if answers else ["The schedd does not answer. Any running jobs are evicted."]
    ):
        say(line)


def _describe_evictions(jobs: Sequence[ClassAd]) -> Iterator[str]:
    def named(chosen: list[ClassAd], noun: str) -> str:
        return f"{plural(len(chosen), noun)} ({job_ranges([job_id(job) for job in chosen])})"

    dags = [job for job in jobs if is_dag(job)]
    away = [job for job in jobs if job.string("RemotePool")]
    if here := [job for job in jobs if not (is_dag(job) or job.string("RemotePool"))]:
        now = here[0].integer("ServerTime")
        longest = rough_duration(max(now - job.integer("ShadowBday", now) for job in here))
        yield f"Evicting {named(here, 'running job')}, after up to {longest} of work."
        yield "After `kuntur up` each starts again, from its checkpoint if it has one."
    if dags:
        yield f"Stopping {named(dags, 'DAG')}. After `kuntur up` each goes on where it stopped."
    if away:
        yield (
            f"Leaving {named(away, 'job')} in other pools. "
            "Each starts again unless this pool is back within its job_lease_duration."
        )
