"""The features that the language translates but the pool cannot provide yet."""

from typing import NamedTuple

from .draft import Draft
from .keys import BY_NAME, INPUT_FILES, KEYS
from .values import REMAP_TO_URL, SubmitError

URL_SCHEMES = ("file", "http", "https")

_OFF = (None, "undefined", "false", "0", '""')


class Missing(NamedTuple):
    feature: str
    attributes: str  # a job uses the feature if one of these is set, and not to false or zero
    harmless: bool = False  # the job does its work without it, so a warning is enough


# Delete a row when its feature arrives.
MISSING = [
    Missing("keeping checkpoints at a URL", "CheckpointDestination"),
    Missing("transfer by plug-in", "OutputDestination TransferPlugins PublicInputFiles"),
    Missing("a folder for all outputs", "OutputDirectory"),
    Missing("encrypting job files", "EncryptInputFiles EncryptOutputFiles EncryptExecuteDirectory"),
    Missing(
        "forwarding credentials",
        "x509userproxy UseX509UserProxy UseScitokens ScitokensFile OAuthServicesNeeded",
    ),
    Missing("skipping jobs that are up to date", "SkipIfDataflow"),
    Missing("choosing the folder on the machine", "RemoteIwd"),
    Missing("condor_chirp", "WantIOProxy", harmless=True),
    Missing("grouping jobs in sets", "JobSetName", harmless=True),
    Missing("pacing starts", "KeepClaimIdle NextJobStartDelay", harmless=True),
    Missing(
        "recording extra attributes",
        "JobAdInformationAttrs UserLogExecuteEventAttrs LastMatchListLength ManifestDesired",
        harmless=True,
    ),
    Missing("keeping images between jobs", "DockerPullPolicy", harmless=True),
    Missing("spooling", "CopyToSpool", harmless=True),
    Missing("choosing the account", "RunAsOwner", harmless=True),
]


def availability(job: Draft) -> None:
    """Refuse a job that needs what is missing. A dry run only warns."""
    for row in MISSING:
        if used := [name for name in row.attributes.split() if job.text(name) not in _OFF]:
            _report(job, _blame(job, used[0], row), row.harmless)


def url_availability(job: Draft) -> None:
    for scheme in filter(None, job.string("WantTransferPluginMethods").split(",")):
        if scheme not in URL_SCHEMES:
            problem = f"{scheme}:// URLs are not available, only {', '.join(URL_SCHEMES)}"
            _report(job, job.error(INPUT_FILES, problem), harmless=False)
    if REMAP_TO_URL.search(job.string("TransferOutputRemaps")):
        problem = "transfer_output_remaps: sending outputs to a URL is not available"
        _report(job, job.error(BY_NAME["transfer_output_remaps"], problem), harmless=False)


def _blame(job: Draft, attribute: str, row: Missing) -> SubmitError:
    """Name the line that asked for the feature."""
    names = [name for key in KEYS if key.attribute == attribute for name in key.spellings]
    line = next(filter(None, map(job.table.definition, [*names, f"MY.{attribute}"])), None)
    outcome = "has no effect" if row.harmless else "cannot be used"
    problem = f"{line.name if line else attribute} {outcome}: {row.feature} is not available"
    return SubmitError(problem, line.location if line else None)


def _report(job: Draft, error: SubmitError, harmless: bool) -> None:
    if not (harmless or job.submission.options.dry_run):
        raise error
    job.submission.warn(str(error))
