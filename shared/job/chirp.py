"""What a job's ad says about Chirp: what the job may do, and the progress that it has reported."""

from ..classad import ClassAd

PROGRESS = "Progress"

_MAX_PROGRESS_CHARACTERS = 200


def may_use_files(job: ClassAd) -> bool:
    return job.boolean("WantIOProxy")


def may_update(job: ClassAd) -> bool:
    """Whether it may read and set its attributes, and write to its event log."""
    return job.boolean("WantRemoteUpdates", may_use_files(job))


def wants_proxy(job: ClassAd) -> bool:
    """Whether its machine must listen for it."""
    return may_use_files(job) or may_update(job)


def progress_text(job: ClassAd) -> str:
    """The job's Progress for people to read. Empty if it has none."""
    if (text := job.text(PROGRESS)) in (None, "undefined"):
        return ""
    value, shown = job.evaluate(PROGRESS), str(text)
    if isinstance(value, str):
        shown = value
    elif isinstance(value, float):
        shown = f"{value:.6g}"
    elif type(value) is int and any(map(str.isalpha, shown)):  # 3/10 says more than its value, 0
        shown = str(value)
    return shown[:_MAX_PROGRESS_CHARACTERS]
