"""The folder in which an attempt's checkpoints are made, and the programs that make them.

It lies beside the scratch folder, so that it does not count against the job's disk. The programs
run as the job's own user, so a checkpoint can do nothing that the job could not.
"""

import errno
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial

from ...shared.transfer.access import Files, Use, patiently
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.errors import TransferError
from ..staging.helpers import Helper
from ..starter import sandbox

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MAX_READ_BYTES = 2**16


def find_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")


def _first_lines(text: str) -> str:
    return "; ".join(text.strip().splitlines()[:2])


class Workshop:
    def __init__(self, files: Files, helper: Helper, scratch: str) -> None:
        self.files = files
        self.folder = sandbox.checkpoint_folder(scratch)
        self._helper = helper

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    async def open(self) -> None:
        sandbox.provide(self.files.agent, self.folder)
        await patiently(lambda: self.files.agent.make_folders(self.folder, 0o700))

    async def close(self) -> None:
        self._helper.stop()
        await sandbox.remove(self.files.agent, self.folder)

    async def run(
        self, program: str, arguments: Sequence[str], gist: Callable[[str], str] = _first_lines
    ) -> None:
        """If the program fails, raises TransferError with the `gist` of its stderr."""
        if (found := find_program(program)) is None:
            raise TransferError(errno.ENOENT, f"the machine has no {program}")
        await self.settle()
        await self._helper.start_command(
            [found, *arguments], env={"PATH": SYSTEM_PATH}, stderr=self.path("errors")
        )
        if (ended := await self._helper.wait()).code != 0:
            words = gist(await self.read("errors") or "")
            status = f"{program} ended with {ended.code or ended.signal}"
            raise TransferError(errno.EIO, words or status)

    async def settle(self) -> None:
        """Let the last program end. An earlier startd may have started it."""
        await self._helper.wait()
        self._helper.stop()

    async def read(self, name: str) -> str | None:
        return await read_end(self.files, self.path(name))

    async def discard(self, name: str) -> None:
        await patiently(partial(self.files.agent.remove_tree, self.path(name)))


async def read_end(files: Files, path: str) -> str | None:
    """None if there is no such file."""
    try:
        return await files.use(Use(path, _tail))
    except FileNotFoundError:
        return None


def _tail(descriptor: int) -> str:
    start = max(0, regular_file(descriptor).st_size - _MAX_READ_BYTES)
    return read_chunk(descriptor, start, _MAX_READ_BYTES).data.decode(errors="replace")
