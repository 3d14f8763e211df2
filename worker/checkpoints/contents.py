"""Which files of the scratch folder make a checkpoint."""

import errno
import posixpath
from collections.abc import Collection, Sequence

from ...shared.agent.types import FileInfo
from ...shared.classad import ClassAd
from ...shared.job import checkpoints
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE
from ...shared.job.temporary import TEMPORARY_FOLDER
from ...shared.transfer.errors import TransferError
from ...shared.transfer.job_files import is_own, parents
from ..staging.layout import STREAM_FILES, STREAMED_STDIN
from ..staging.selection import fingerprint

_OF_THIS_RUN = (JOB_AD_FILE, MACHINE_AD_FILE, STREAMED_STDIN)


def members(
    job: ClassAd, scratch: str, tree: Sequence[FileInfo], inputs: Collection[int]
) -> list[str]:
    """`tree` lists the scratch folder. Inputs that are as they came are left out."""
    listed = _listed(job, scratch)
    if missing := sorted((listed or set()) - {".", *(info.name for info in tree)}):
        reason = f"transfer_checkpoint_files names {missing[0]}, which is not in the scratch folder"
        raise TransferError(errno.ENOENT, reason)
    above_listed = {above for name in listed or () for above in parents(name)}

    def belongs(info: FileInfo) -> bool:
        name = info.name
        if name in STREAM_FILES.values():
            return checkpoints.continues_output(job)
        if listed is None and name.startswith(f"{TEMPORARY_FOLDER}/"):
            return True  # a restored job may have them open
        if name in _OF_THIS_RUN or is_own(name):
            return False
        if info.kind == "file" and fingerprint(name, info.size, info.mtime_ns) in inputs:
            return False
        if listed is None or name in above_listed:
            return True
        return not listed.isdisjoint([".", name, *parents(name)])

    return [info.name for info in tree if belongs(info)]


def _listed(job: ClassAd, scratch: str) -> set[str] | None:
    names = job.evaluate("TransferCheckpoint")
    if not isinstance(names, str) or checkpoints.is_standard(job):
        return None
    paths = (posixpath.join(scratch, name) for item in names.split(",") if (name := item.strip()))
    return {posixpath.relpath(path, scratch) for path in paths}
