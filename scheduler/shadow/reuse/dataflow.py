"""Compares the times of a job's inputs and outputs, for `skip_if_dataflow`."""

import posixpath
from collections.abc import Sequence

from ....shared.classad import ClassAd
from ....shared.job import job_files
from ....shared.job.changed_inputs import files_in_place
from ....shared.job.job_files import ListedFile
from ....shared.protocol.transfer import OutputFile
from ....shared.transfer.destinations import Destinations
from ....shared.transfer.tree import TransferItem, expand
from ....shared.transfer.user_files import UserFiles
from .keys import UnknownInputsError


async def output_paths(files: UserFiles, job: ClassAd) -> list[str]:
    """Where the job's listed outputs are, or will be."""
    destinations, paths = Destinations(job), []
    moves = job.string("TransferOutputRemaps") or job.string(job_files.OUTPUT_DIRECTORY)
    may_run_in_place = job_files.transfer_mode(job) == "IF_NEEDED" and not moves
    for entry in job_files.listed_outputs(job) or ():
        place = destinations.of(OutputFile(entry.name))
        path, in_place = place.path, job_files.in_iwd(job, entry.source)
        if place.is_remapped:
            present = await files.find(path)
            if place.is_folder or (present and present.kind == "folder"):
                # A file would go inside. To take the folder itself for the output is a guess.
                path = posixpath.join(path, posixpath.basename(entry.name))
        elif may_run_in_place and in_place != path and not await files.find(path):
            path = in_place
        paths.append(path)
    return [path for path in paths if path != job_files.NULL]


def usual_paths(job: ClassAd) -> list[str]:
    """Where the listed outputs come back to if no remap moves them."""
    listed = () if job.string("TransferOutputRemaps") else job_files.listed_outputs(job) or ()
    return [job_files.in_output_folder(job, entry.name) for entry in listed]


async def check_up_to_date(files: UserFiles, job: ClassAd, outputs: Sequence[str]) -> float:
    """Return the time of the newest input, if all outputs are newer. Or else raise the reason."""
    if not outputs:
        raise UnknownInputsError("it keeps none of its outputs")
    newest = max(await _items(files, files_in_place(job)), key=_time, default=None)
    if newest is None:
        raise UnknownInputsError("it has no inputs whose times could be compared")
    made = await _items(files, outputs)
    # A folder's own time says only when an entry last came or went.
    written = [item for item in made if not item.folder]
    filled = {item.name.partition("/")[0] for item in written}
    if empty := [path for number, path in enumerate(outputs) if str(number) not in filled]:
        raise UnknownInputsError(f"its output {empty[0]} is an empty folder")
    if (oldest := min(written, key=_time)).mtime_ns <= newest.mtime_ns:
        raise UnknownInputsError(f"its output {oldest.path} is not newer than {newest.path}")
    return newest.mtime_ns / 1e9


async def _items(files: UserFiles, paths: Sequence[str]) -> list[TransferItem]:
    entries = [ListedFile(path, str(number)) for number, path in enumerate(paths)]
    found, failures = await expand(files, "/", entries, {})
    if failures:
        raise failures[0]
    return found


def _time(item: TransferItem) -> int:
    return item.mtime_ns
