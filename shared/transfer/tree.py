"""From the files and folders that a job lists to each single thing that travels.

As in HTCondor, a link to a file travels as that file, and a link to a folder is an error unless
it is listed with a slash at its end. Sockets, pipes and devices inside a folder are left behind.
"""

import errno
import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..agent.contents import not_a_file
from ..agent.types import FileInfo
from .access import Files, patiently
from .errors import TransferError
from .job_files import Entry, beneath, is_own, parents
from .limits import MAX_FILES, MAX_NAME_BYTES
from .sharing import in_lanes


class Found(NamedTuple):
    name: str
    path: str
    mode: int = 0o755
    size: int = 0
    folder: bool = False


Finding = Found | TransferError


def may_be_file(entry: Entry) -> bool:
    return bool(entry.name) and not entry.source.endswith(("/", "/."))


async def expand(
    files: Files, folder: str, entries: Sequence[Entry], regular: Mapping[str, FileInfo]
) -> tuple[list[Found], list[TransferError]]:
    """What can be sent, each folder before its contents, and why the rest cannot.

    `regular` has the sources that were just seen to be files.
    """
    found: dict[str, Found] = {}
    failures: list[TransferError] = []
    unseen = [entry for entry in entries if not (may_be_file(entry) and entry.source in regular)]
    expansions = await in_lanes(unseen, lambda entry: _expand_entry(files, folder, entry))
    expanded = dict(zip(unseen, expansions, strict=True))
    for entry in entries:
        findings = expanded.get(entry)
        if findings is None:
            findings = _leading_to(entry, beneath(folder, entry.source), regular[entry.source])
        for finding in findings:
            if isinstance(finding, TransferError):
                failures.append(finding)
            elif finding.path or finding.name not in found:
                found[finding.name] = finding
    if len(found) > MAX_FILES or sum(map(len, found)) > MAX_NAME_BYTES:
        return [], [too_many_files()]
    return list(found.values()), failures


def too_many_files() -> TransferError:
    reason = f"more than {MAX_FILES} files, or {MAX_NAME_BYTES} bytes of names; send an archive"
    return TransferError(errno.E2BIG, reason)


async def _expand_entry(files: Files, folder: str, entry: Entry) -> list[Finding]:
    path = beneath(folder, entry.source)
    try:
        if may_be_file(entry):
            info = await _followed(files, path, await files.stat(path, follow_links=False))
        else:
            info = await files.stat(path + "/")
        if info.kind not in ("file", "folder"):
            raise not_a_file(is_folder=False)
        inside = await _contents(files, path, entry.name) if info.kind == "folder" else []
    except OSError as error:
        return [TransferError.reading(error.filename or path, error)]
    return _leading_to(entry, path, info) + inside


def _leading_to(entry: Entry, path: str, info: FileInfo) -> list[Finding]:
    above: list[Finding] = [Found(parent, "", folder=True) for parent in parents(entry.name)]
    return [*above, _found(entry.name, path, info)] if entry.name else above


async def _contents(files: Files, folder: str, name: str) -> list[Finding]:
    findings: list[Finding] = []
    for listed in await patiently(lambda: files.agent.list_tree(folder)):
        path = posixpath.join(folder, listed.name)
        try:
            info = await _followed(files, path, listed)
        except OSError as error:
            findings.append(TransferError.reading(path, error))
            continue
        if info.kind != "other" and not is_own(listed.name):
            findings.append(_found(posixpath.join(name, listed.name), path, info))
    return findings


async def _followed(files: Files, path: str, info: FileInfo) -> FileInfo:
    if info.kind != "link":
        return info
    target = await files.stat(path)
    if target.kind == "folder":
        raise OSError(errno.EISDIR, "Links to folders are not transferred")
    return target


def _found(name: str, path: str, info: FileInfo) -> Found:
    is_folder = info.kind == "folder"
    return Found(name, path, info.mode & 0o777, 0 if is_folder else info.size, is_folder)
