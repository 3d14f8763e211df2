"""The folder in which an attempt's checkpoints are made, and the programs that make them.

It lies beside the scratch folder, so that it does not count against the job's disk. The programs
run as the job's own user, so a checkpoint can do nothing that the job could not.
"""

import errno
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial

from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.errors import TransferError
from ...shared.transfer.user_files import FileOperation, UserFiles, with_retries
from .. import sandbox
from ..staging.helpers import HelperProcess

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MAX_READ_BYTES = 2**16


def find_system_program(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")


def _first_lines(text: str) -> str:
    return "; ".join(text.strip().splitlines()[:2])


class CheckpointFolder:
    """Holds an attempt's archive and CRIU image, and runs tar and CRIU on them."""

    def __init__(self, files: UserFiles, helper: HelperProcess, scratch: str) -> None:
        self.files = files
        self.root = sandbox.checkpoint_folder(scratch)
        self._helper = helper

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    async def open(self) -> None:
        sandbox.provide(self.files.agent, self.root)
        await with_retries(lambda: self.files.agent.make_folders(self.root, 0o700))

    async def close(self) -> None:
        self._helper.stop()
        await sandbox.remove(self.files.agent, self.root)

    async def run(
        self, program: str, arguments: Sequence[str], summarize: Callable[[str], str] = _first_lines
    ) -> None:
        """Run a program. If it fails, raise TransferError with a summary of its stderr."""
        if (found := find_system_program(program)) is None:
            raise TransferError(errno.ENOENT, f"the machine has no {program}")
        await self.wait_until_idle()
        await self._helper.start_command(
            [found, *arguments], env={"PATH": SYSTEM_PATH}, stderr=self.path("errors")
        )
        if (ended := await self._helper.wait()).code != 0:
            summary = summarize(await self.read("errors") or "")
            status = f"{program} ended with {ended.code or ended.signal}"
            raise TransferError(errno.EIO, summary or status)

    async def wait_until_idle(self) -> None:
        """Let the last program end. An earlier startd may have started it."""
        await self._helper.wait()
        self._helper.stop()

    async def read(self, name: str) -> str | None:
        return await read_tail(self.files, self.path(name))

    async def discard(self, name: str) -> None:
        await with_retries(partial(self.files.agent.remove_tree, self.path(name)))


async def read_tail(files: UserFiles, path: str) -> str | None:
    """The end of a text file, or None if there is no such file."""
    try:
        return await files.use(FileOperation(path, _tail))
    except FileNotFoundError:
        return None


def _tail(descriptor: int) -> str:
    start = max(0, regular_file(descriptor).st_size - _MAX_READ_BYTES)
    return read_chunk(descriptor, start, _MAX_READ_BYTES).data.decode(errors="replace")
