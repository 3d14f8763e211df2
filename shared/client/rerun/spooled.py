"""What a rerun does about spooled jobs, whose inputs may have changed or gone since."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from ...classad import ClassAd, literal
from ...errors import KunturError
from ...job import spooling
from ...job.submission import Cluster
from .. import Schedd


def restore_recorded_paths(jobs: Sequence[ClassAd]) -> None:
    """Give a remote host's ads the paths that were submitted, lest it choose files to be sent.

    A job of which this computer has no record is left without the name of one.
    """
    from ..spooling.record import RECORDED, SubmitRecord

    for name, alike in groupby(jobs, lambda job: job.string(spooling.RECORD)):
        with SubmitRecord.open(name) as record:
            for job in alike:
                # As a constant, since the host's formula could give another name later.
                texts: dict[str, str | None] = {spooling.RECORD: None}
                if record and (ad := record.submitted_as(job)) is not None:
                    texts = {key: ad.text(key) for key in RECORDED}
                    texts[spooling.RECORD] = literal(name)
                job.update(
                    {k: text or "undefined" for k, text in texts.items() if job.text(k) != text}
                )


def has_files_here(schedd: Schedd, job: ClassAd) -> bool:
    """Whether the job's paths are this computer's."""
    if schedd.is_remote:
        return job.text(spooling.RECORD) not in (None, "undefined")
    return not spooling.spools_outputs(job)


def changed_inputs(schedd: Schedd, jobs: Sequence[ClassAd]) -> ClassAd | None:
    """The first spooled job whose inputs differ from its snapshot. Raises if some are gone."""
    jobs = [job for job in jobs if spooling.is_spooled(job) and has_files_here(schedd, job)]
    if not jobs:
        return None
    from ..spooling.snapshot import Snapshot

    now = Snapshot(path for job in jobs for path in spooling.input_paths(job))
    return next((j for j in jobs if now.fingerprint(j) != j.string(spooling.FINGERPRINT)), None)


def submit_copies(
    schedd: Schedd, copies: Cluster, original: ClassAd, warn: Callable[[str], None], *, reread: bool
) -> None:
    """Queue a rerun. Its inputs are spooled again if they are to be new, or are still the same."""
    if reread and spooling.spools_outputs(original):
        copies.ad[spooling.RECORD] = literal(original.string(spooling.RECORD))
    is_spooled_again = reread
    if spooling.is_spooled(original) and not reread:
        shared = ClassAd(copies.ad)
        jobs = [ClassAd(own, shared) for own in copies.jobs]
        if schedd.is_remote:  # again, since the host says how to undo its transforms
            restore_recorded_paths(jobs)
            copies = copies._replace(jobs=[job.own() for job in jobs])
        try:
            is_here = all(has_files_here(schedd, job) for job in jobs)
            is_spooled_again = is_here and changed_inputs(schedd, jobs) is None
        except KunturError as error:
            warn(f"Only the inputs that were spooled at submit can be used: {error}")
    spool = spooling.is_spooled(original) and spooling.awaits_fetch(original)
    schedd.submit([copies], spool=spool, as_given=not is_spooled_again)


def rereadable(schedd: Schedd, jobs: Iterable[ClassAd]) -> Iterator[ClassAd]:
    """Yield the jobs, and raise at one whose submit file is not this computer's."""
    for job in jobs:
        if not has_files_here(schedd, job):
            raise KunturError("These jobs were submitted on another computer. Use --reread there.")
        yield job
