"""What stopping a personal pool does to the jobs that run in it."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.status import ON_A_MACHINE
from ..selecting import job_id
from ..why.dag import is_dag
from ..why.words import count, period, some_jobs
from .home import Home

_PATIENCE_SECONDS = 2.5
_RUNNING = " || ".join(f"JobStatus == {status:d}" for status in sorted(ON_A_MACHINE))
_NEEDS = ("ClusterId", "ProcId", "JobUniverse", "Cmd", "RemotePool", "ShadowBday", "ServerTime")
_GUESTS = 'JobId =!= undefined && regexp("@flock[.]", RemoteUser)'


def tell_of_evictions(home: Home, say: Callable[[str], None]) -> None:
    """It does not wait long for the schedd, since a pool that hangs must still be stopped."""
    answers: list[list[str]] = []

    def ask() -> None:
        with contextlib.suppress(KunturError, OSError), Schedd(config=home.load_config()) as schedd:
            jobs = list(schedd.query(Selection(constraint=_RUNNING), _NEEDS))
            answers.append(list(_fates(jobs)))
            if guests := len(list(schedd.ads("slots", _GUESTS))):
                answers[0].append(f"Evicting {count(guests, 'job')} of pools that flock here.")

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    for line in (
        answers[0] if answers else ["The schedd does not answer. Any running jobs are evicted."]
    ):
        say(line)


def _fates(jobs: Sequence[ClassAd]) -> Iterator[str]:
    def named(some: list[ClassAd], noun: str) -> str:
        return f"{count(len(some), noun)} ({some_jobs([job_id(job) for job in some])})"

    dags = [job for job in jobs if is_dag(job)]
    away = [job for job in jobs if job.string("RemotePool")]
    if here := [job for job in jobs if not (is_dag(job) or job.string("RemotePool"))]:
        now = here[0].integer("ServerTime")
        longest = period(max(now - job.integer("ShadowBday", now) for job in here))
        yield f"Evicting {named(here, 'running job')}, after up to {longest} of work."
        yield "After `kuntur up` each starts again, from its checkpoint if it has one."
    if dags:
        yield f"Stopping {named(dags, 'DAG')}. After `kuntur up` each goes on where it stopped."
    if away:
        yield (
            f"Leaving {named(away, 'job')} in other pools. "
            "Each starts again unless this pool is back within its job_lease_duration."
        )
