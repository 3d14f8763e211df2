"""Putting landed outputs in place. It may be repeated after a crash at any point."""

import posixpath
from collections.abc import Sequence
from functools import partial

from ...shared.protocol.shadow import Rename
from ...shared.transfer.access import Files, patiently
from ...shared.transfer.errors import TransferError
from .owners import Owner

# Each one means going through the list again, and they seldom come alone.
_MAX_FAILURES = 8


async def put_in_place(owner: Owner, renames: Sequence[Rename], umask: int) -> TransferError | None:
    """The first failure, if any. A file that cannot be put in place does not stop the rest."""
    files = owner.files
    failures = await _make_folders(files, renames, umask)
    waiting = [rename for rename in renames if not rename[1].endswith("/")]
    if waiting and await owner.rename(waiting):
        waiting = []
    while waiting:
        try:
            await patiently(partial(files.agent.rename_all, waiting))
            break
        except OSError as error:
            finals = [final for _, final in waiting]
            failures.append(TransferError.writing(error.filename or finals[0], error))
            if error.filename not in finals or len(failures) > _MAX_FAILURES:
                break
            del waiting[finals.index(error.filename)]
    return failures[0] if failures else None


async def _make_folders(files: Files, renames: Sequence[Rename], umask: int) -> list[TransferError]:
    made: set[str] = set()
    for temporary, final in renames:
        folder = posixpath.dirname(final)
        try:
            if final.endswith("/"):
                await _make_like(files, temporary, folder)
            elif folder not in made and folder != posixpath.dirname(temporary):
                await patiently(partial(files.agent.make_folders, folder, 0o777 & ~umask))
        except OSError as error:
            return [TransferError.writing(folder, error)]
        made.add(folder)
    return []


async def _make_like(files: Files, temporary: str, folder: str) -> None:
    # Not a rename, since other jobs may be returning files to a folder of the same name.
    if model := await files.find(temporary, follow_links=False):
        await patiently(lambda: files.agent.make_folders(folder, model.mode))
        await patiently(lambda: files.agent.remove_tree(temporary))
