"""What passes between a laptop and `kuntur relay`, which its ssh starts on the submit host.

The relay prints MARKER, the length of its greeting in four bytes, and that greeting: the msgpack
list [RELAY_VERSION, release, settings]. Those stay so in every release, except for `settings`.
Then come the frames of `ipc.channels`. A channel is opened with [service, timeout], and leads to
the schedd, or to the relay's own requests about the copies of DAGs' folders.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .request import ClientRequest, StreamRequest

MARKER = b"\0kuntur-relay\n"
# Raise it if the settings or the channels change. Requests have versions of their own.
RELAY_VERSION = 1

FOLDER_SERVICE = "folders"


class FolderFile(NamedTuple):
    """A file or folder, by its path within a DAG's folder."""

    name: str
    size: int = 0
    mtime_ns: int = 0
    mode: int = 0
    is_folder: bool = False

    @property
    def version(self) -> str:
        return f"{self.size} {self.mtime_ns} {self.mode}"


class FilePiece(NamedTuple):
    """Some bytes of a file, from `offset` on."""

    file: FolderFile
    offset: int
    data: bytes


class CommandResult(NamedTuple):
    """How a command on the submit host ended, and what it printed."""

    status: int
    stdout: bytes
    stderr: bytes


class ListFolder(ClientRequest[tuple[str, list[FolderFile]]], wire_name="list_folder", version=2):
    """Ask for a copy's path on the host, and for all its files, or those that have `names`."""

    folder: str
    names: list[str] | None


class ReadFolder(StreamRequest[FilePiece, None], wire_name="read_folder", version=2):
    """Read files, each from an offset to its listed size."""

    folder: str
    wanted: list[tuple[FolderFile, int]]


class WriteFolder(ClientRequest[list[FolderFile]], wire_name="write_folder", version=2):
    """Remove some files, and add to others. The reply lists those that are now whole."""

    folder: str
    pieces: list[FilePiece]
    removed: list[str]


class RunCommand(ClientRequest[CommandResult], wire_name="run_command", version=2):
    """Run `kuntur` with these words in a copy, with more environment variables."""

    folder: str
    words: Sequence[str]
    variables: dict[str, str]
