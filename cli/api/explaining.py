"""`kuntur why` and `kuntur rerun`, for programs."""

from collections.abc import Iterable
from typing import Any

from ...shared.client import Schedd
from ...shared.job.ids import JobId
from .naming import Named


def why(subject: JobId | int | str) -> dict[str, Any]:
    """Why a job, a cluster or a DAG is where it is: what `kuntur why --json` prints."""
    from ..why.explain import explain
    from ..why.text import as_plain

    with Schedd() as schedd:
        return as_plain(explain(schedd, _one(subject)))


def rerun(
    subject: JobId | int | str, *, group: str | Iterable[str] = (), **requests: object
) -> list[JobId]:
    """Run a cluster's failed and held jobs again, and return the jobs to wait for.

    `group` narrows them as `why` names its groups. `requests` are submit keys to change, such as
    `request_memory="4GB"`. A job that has been queued again before is left alone.
    """
    from ..rerun.rerun import rerun as run_again

    groups = [group] if isinstance(group, str) else list(group)
    with Schedd() as schedd:
        done = run_again(schedd, _one(subject), groups, {k: str(v) for k, v in requests.items()})
    return [*done.released, *done.queued.values()]


def _one(subject: JobId | int | str) -> JobId | int:
    named = Named.of([subject])
    return min(named.jobs) if named.jobs else min(named.clusters)
