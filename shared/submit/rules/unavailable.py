"""Rules that refuse, or warn about, features of HTCondor that the pool cannot provide."""

from typing import NamedTuple

from ..draft import JobDraft
from ..keys import KEYS
from ..values import SubmitError
from .universes import ON_SUBMIT_HOST

_OFF = (None, "undefined", "false", "0", '""')


class UnavailableFeature(NamedTuple):
    """A feature whose keys are understood, but which jobs cannot use."""

    feature: str
    attributes: str  # a job uses the feature if one of these is set, and not to false or zero
    harmless: bool = False  # the job does its work without it, so a warning is enough


# Delete a row when its feature arrives.
UNAVAILABLE_FEATURES = [
    UnavailableFeature("serving inputs through a web cache", "PublicInputFiles"),
    UnavailableFeature(
        "encrypting job files", "EncryptInputFiles EncryptOutputFiles EncryptExecuteDirectory"
    ),
    UnavailableFeature("pacing starts", "KeepClaimIdle NextJobStartDelay", harmless=True),
    UnavailableFeature(
        "recording extra attributes",
        "UserLogExecuteEventAttrs LastMatchListLength ManifestDesired",
        harmless=True,
    ),
    UnavailableFeature("keeping images between jobs", "DockerPullPolicy", harmless=True),
    UnavailableFeature("choosing the account", "RunAsOwner", harmless=True),
]
_LOCAL_CHIRP = UnavailableFeature("condor_chirp on the submit host", "WantIOProxy", harmless=True)


def check_features(job: JobDraft) -> None:
    """Refuse a job that needs such a feature. A dry run only warns."""
    is_local = job.value("JobUniverse") in ON_SUBMIT_HOST
    for row in [*UNAVAILABLE_FEATURES, _LOCAL_CHIRP] if is_local else UNAVAILABLE_FEATURES:
        if used := [name for name in row.attributes.split() if job.text(name) not in _OFF]:
            _report(job, _feature_error(job, used[0], row), row.harmless)


def _feature_error(job: JobDraft, attribute: str, row: UnavailableFeature) -> SubmitError:
    """An error that names the line which asked for the feature."""
    names = [name for key in KEYS if key.attribute == attribute for name in key.spellings]
    line = next(filter(None, map(job.table.definition, [*names, f"MY.{attribute}"])), None)
    outcome = "has no effect" if row.harmless else "cannot be used"
    problem = f"{line.name if line else attribute} {outcome}: {row.feature} is not available"
    return SubmitError(problem, line.location if line else None)


def _report(job: JobDraft, error: SubmitError, harmless: bool) -> None:
    if not (harmless or job.submission.options.dry_run):
        raise error
    job.submission.warn(str(error))
