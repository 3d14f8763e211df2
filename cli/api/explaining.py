"""`kuntur why` and `kuntur rerun`, for programs."""

import warnings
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
    subject: JobId | int | str,
    *,
    group: str | Iterable[str] = (),
    reread: bool | None = None,
    **requests: object,
) -> list[JobId]:
    """Run a cluster's failed and held jobs again, and return the jobs to wait for.

    `group` narrows them as `why` names its groups. `requests` are submit keys to change, such as
    `request_memory="4GB"`. A job that has been queued again before is left alone. If the submit
    file has changed, `reread` has to say whether to use it as it is now.
    """
    from ..rerun.rerun import Edits
    from ..rerun.rerun import rerun as run_again

    groups = [group] if isinstance(group, str) else list(group)
    edits: Edits = "refuse" if reread is None else "reread" if reread else "ignore"
    changes = {key: str(value) for key, value in requests.items()}
    with Schedd() as schedd:
        done = run_again(schedd, _one(subject), groups, changes, edits=edits, warn=warnings.warn)
    return [*done.released, *done.queued.values()]


def _one(subject: JobId | int | str) -> JobId | int:
    named = Named.of([subject])
    return min(named.jobs) if named.jobs else min(named.clusters)
