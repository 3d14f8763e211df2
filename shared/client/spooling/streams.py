"""Reads a job's stdout or stderr on this computer, since the host keeps none once it is fetched."""

import os

from ...classad import ClassAd
from ...job import spooling
from ...job.submission import original_proc
from ...transfer.limits import peek_range
from ..job_ads import job_id
from .placing import claim_name
from .record import SubmitRecord


def read_fetched(
    job: ClassAd, stream: str, offset: int | None, limit: int
) -> tuple[int, bytes, str] | None:
    """Where the bytes begin, the bytes, and any reason to doubt them. None if it is not here."""
    kind = "stdout" if job.string("Out") == job.string("Err") else stream
    with SubmitRecord.open(job.string(spooling.RECORD)) as record:
        name = claim_name(original_proc(job), kind, "0")
        found = record.fetched_as(name, job_id(job).cluster) if record else None
    if found is None or not os.path.isfile(path := found[0]):
        return None
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek((wanted := peek_range(size, offset, limit)).start)
        is_same = found[1].startswith(f"{job_id(job)}:{size}:")
        doubt = "" if is_same else f"{path} has changed since it was fetched."
        return wanted.start, file.read(len(wanted)), doubt
