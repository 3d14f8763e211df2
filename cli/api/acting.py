"""Holding, releasing and removing jobs."""

from ...shared.client import Action, RefusedError, Schedd
from .naming import Jobs, select


def hold(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Stop jobs and keep them in the queue until they are released. Returns how many."""
    return _act("hold", jobs, constraint, reason)


def release(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Let held jobs run again. Returns how many."""
    return _act("release", jobs, constraint, reason)


def remove(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Stop jobs for good. Returns how many."""
    return _act("remove", jobs, constraint, reason)


def _act(action: Action, jobs: Jobs | None, constraint: str, reason: str) -> int:
    if jobs is None and not constraint.strip():
        raise TypeError(f'{action} needs jobs or a constraint; constraint="true" means all')
    with Schedd() as schedd:
        result = schedd.act(action, select(jobs, constraint), reason or f"via kuntur.{action}")
    if result.denied and jobs is not None:
        raise RefusedError(
            f"Permission denied: cannot {action} {result.denied} job(s) of other users; "
            f"{result.done} of your own were changed."
        )
    return result.done
