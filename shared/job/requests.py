"""Telling a request that a job made from one that the pool's defaults made for it."""

from ..classad import ClassAd


def default_attribute(request: str) -> str:
    """Holds a copy of a defaulted request, so that any later change makes it the job's own."""
    return f"Default{request}"


def is_defaulted(job: ClassAd, request: str) -> bool:
    return job.text(request) in (None, job.text(default_attribute(request)))
