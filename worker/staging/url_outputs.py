"""Uploads the outputs that belong at URLs. What is not sent goes to the submit host instead."""

import errno
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...shared.classad import ClassAd
from ...shared.job import urls
from ...shared.job.job_files import in_output_folder
from ...shared.job.output_names import unsent_folder
from ...shared.transfer.errors import TransferError
from .outputs import PendingOutput
from .urls import UrlFile, UrlTransfer

_MAX_NAMED = 10  # in a notice


class UploadedOutputs(NamedTuple):
    """What is left to do after a run's uploads."""

    returned: list[PendingOutput]  # for the shadow
    sent_bytes: int
    notice: str
    failure: TransferError | None


async def upload_outputs(
    transfer: UrlTransfer,
    job: ClassAd,
    outputs: Sequence[PendingOutput],
    *,
    is_good: bool,
    run_seconds: float,
) -> UploadedOutputs:
    """Only the outputs of a run that `is_good` may replace what the store has."""
    places = urls.OutputUrls(job)
    bound: dict[int, UrlFile] = {}
    returned = []
    for index, output in enumerate(outputs):
        kind, name = output.file.kind, output.file.name
        if (url := places.of(kind, name)) is None:
            returned.append(output)
        elif kind != "folder":
            bound[index] = UrlFile(kind, name, url, output.path, output.file.size)
    files = list(bound.values())
    wanted = {file: file.shown for file in files}
    sent: set[UrlFile] = set()
    try:
        _refuse_clashes(files)
        chosen = files if is_good else await transfer.known_absent(files)
        await transfer.upload(chosen, run_seconds)
        sent = {file for file in chosen if not file.failure}
        failure = next(filter(None, (file.failure for file in chosen)), None)
    except TransferError as error:
        failure = error
    unsent = False
    for index, file in bound.items():
        output = outputs[index]
        if file.kind != "file":
            if file not in sent or not places.is_remapped(file.kind):
                returned.append(output)
        elif file not in sent:
            returned.append(output._replace(file=replace(output.file, is_unsent=True)))
            unsent = True
    notices = [
        _renamed([(wanted[f], f.shown) for f in files if f in sent and f.shown != wanted[f]])
    ]
    kept = f"The outputs that were not sent are kept in {in_output_folder(job, unsent_folder(job))}"
    if unsent and failure:
        failure.args = (f"{failure}. {kept}",)
    elif unsent:
        notices.append(f"The run failed, so it replaced nothing in the store. {kept}")
    notice = ". ".join(filter(None, notices))
    return UploadedOutputs(returned, sum(file.size for file in sent), notice, failure)


def _refuse_clashes(files: Sequence[UrlFile]) -> None:
    first: dict[str, UrlFile] = {}
    for file in files:
        if (other := first.setdefault(file.url, file)) is not file:
            reason = f"{other.name} and {file.name} would both become {file.shown}"
            raise TransferError(errno.EEXIST, reason)


def _renamed(moved: Sequence[tuple[str, str]]) -> str:
    told = [f"{wanted} is kept as {got.rpartition('/')[2]}" for wanted, got in moved[:_MAX_NAMED]]
    if len(moved) > _MAX_NAMED:
        told.append(f"and {len(moved) - _MAX_NAMED} more likewise")
    return f"The URL of an output was taken: this job's {'; '.join(told)}" if told else ""
