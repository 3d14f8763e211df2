"""The laptop's end: sends a folder's changes to its copy, and fetches what the DAG has written."""

import filecmp
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ...errors import KunturError
from ...ipc.packing import in_batches
from ...job.job_files import is_plain_name, parents
from ...protocol.client.relay import (
    FOLDER_SERVICE,
    CommandResult,
    FilePiece,
    FolderFile,
    ListFolder,
    ReadFolder,
    RunCommand,
    WriteFolder,
)
from ...system.paths import is_plain_here
from ..connection import ScheddConnection, connect_through_ssh
from . import files
from .record import FolderRecord, SyncedFile

_FILES_PER_REQUEST = 1000
_FROM_HOST = ".from-host"


class PartialFetchError(KunturError):
    """Some files could not be written. The others have arrived."""


class FolderSync:
    """Copies between a folder and its copy, while the folder's record is locked."""

    def __init__(self, connection: ScheddConnection, record: FolderRecord) -> None:
        self._connection = connection
        self._record = record
        self._top, self._name, _ = record.folder

    @classmethod
    @contextmanager
    def open(cls, host: str, path: Path) -> Iterator["FolderSync"]:
        with (
            closing(connect_through_ssh(host, FOLDER_SERVICE)) as connection,
            FolderRecord.open(path) as record,
        ):
            try:
                yield cls(connection, record)
            except OSError as error:
                raise KunturError(f"Cannot use {error.filename}: {error.strerror}") from None

    def send(self, approve: Callable[[list[FolderFile], str], None]) -> list[str]:
        """Repeat this side's changes on the host. `approve` sees the files, and where they go.

        Returns remarks to show.
        """
        on_host, there = self._list(None)
        self._record.note_place(on_host)
        if not there:
            self._record.forget_copy()
        here = {file.name: file for file in files.list_files(self._top)}
        changed = [file for name, file in here.items() if self._is_due(file, name in there)]
        removed = [
            name
            for name, file in there.items()
            if name not in here and not file.is_folder and file.version == self._synced(name).there
        ]
        approve([file for file in changed if not file.is_folder], on_host)
        # What the DAG has written under one of these names would be lost.
        at_stake = [file.name for file in changed if file.name in there and not file.is_folder]
        remarks = self.fetch(at_stake) if at_stake else []
        pieces = (piece for file in changed for piece in self._pieces(file))
        for batch in in_batches(pieces, 4 * files.PIECE_BYTES, _FILES_PER_REQUEST):
            for file in self._connection.call(WriteFolder(self._name, batch, removed)):
                if file.name in here:
                    is_output = self._synced(file.name).is_output
                    synced = SyncedFile(here[file.name].version, file.version, is_output)
                    self._record.note(file.name, synced)
            removed = []
        return remarks

    def _is_due(self, file: FolderFile, is_there: bool) -> bool:
        """What the DAG has made and then removed, such as an old rescue file, does not go back."""
        synced = self._synced(file.name)
        return file.version != synced.here or not (is_there or (synced.is_output and synced.there))

    def run(self, words: Sequence[str], variables: Mapping[str, str]) -> CommandResult:
        return self._connection.call(RunCommand(self._name, words, dict(variables)))

    def expect(self, names: Iterable[str]) -> None:
        """Let the host replace these files, as it may those that came from it."""
        for name in names:
            self._record.note(name, self._synced(name)._replace(is_output=True))

    def fetch(self, names: list[str] | None = None) -> list[str]:
        """Bring what has changed on the host, or these files of it. Returns remarks to show.

        If a file cannot be written, it raises PartialFetchError once the others have arrived.
        """
        remarks, wanted, asked = [], {}, set(names or ())
        failures: dict[str, str] = {}
        for name, file in self._list(names)[1].items():
            if file.version == self._synced(name).there or name.endswith(".dag.lock"):
                continue
            if not self._may_write(name) or (names is not None and name not in asked):
                remarks.append(f"{name[:200]!r} is not fetched: it is no plain path in {self._top}")
            elif file.is_folder:
                with self._noting_failure(name, failures):
                    (self._top / name).mkdir(parents=True, exist_ok=True)
                    self._record.note(name, SyncedFile(file.version, file.version))
            else:
                wanted[name] = file
        offsets = [(file, files.arrived_bytes(self._top, file)) for file in wanted.values()]
        for first in range(0, len(offsets), _FILES_PER_REQUEST):
            request = ReadFolder(self._name, offsets[first : first + _FILES_PER_REQUEST])
            for file, offset, data in self._connection.stream(request):
                if wanted.get(file.name) != file:
                    raise KunturError("The submit host sent a file that was not asked for.")
                if file.name not in failures:
                    with self._noting_failure(file.name, failures):
                        if whole := files.add_piece(self._top, file, offset, data):
                            remarks += self._install(file, whole)
        if failures:
            raise PartialFetchError("\n".join([*remarks, *failures.values()]))
        return remarks

    @contextmanager
    def _noting_failure(self, name: str, failures: dict[str, str]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            failures[name] = f"Cannot write {str(self._top / name)!r}: {error.strerror}"

    def _install(self, file: FolderFile, whole: Path) -> list[str]:
        """A file of the user's own is never replaced, since the host chooses the names."""
        path, synced, remarks = self._top / file.name, self._synced(file.name), []
        present = files.describe(self._top, file.name)
        if present is None or (synced.is_output and synced.here in ("", present.version)):
            whole.replace(path)
            synced = SyncedFile((files.describe(self._top, file.name) or file).version, "", True)
        elif filecmp.cmp(path, whole, shallow=False):
            whole.unlink()  # the user's keeps its mode and time, and stays a link if it is one
            synced = synced._replace(here=present.version)
        else:
            whole.replace(other := path.with_name(path.name + _FROM_HOST))
            remarks.append(f"{path} is left as it is. The host's is in {other.name}")
        self._record.note(file.name, synced._replace(there=file.version))
        return remarks

    def _may_write(self, name: str) -> bool:
        return (
            is_plain_name(name)
            and is_plain_here(name)
            and not any(map(files.is_left_out, name.split("/")))
            and not any(
                folder.is_symlink() or files.is_environment(folder)
                for folder in map(self._top.joinpath, parents(name))
            )
        )

    def _list(self, names: list[str] | None) -> tuple[str, dict[str, FolderFile]]:
        on_host, listed = self._connection.call(ListFolder(self._name, names))
        return on_host, {file.name: file for file in listed}

    def _synced(self, name: str) -> SyncedFile:
        return self._record.files.get(name, SyncedFile())

    def _pieces(self, file: FolderFile) -> Iterator[FilePiece]:
        offset = 0
        for data in files.read_pieces(self._top, file, 0) if file.size else [b""]:
            yield FilePiece(file, offset, data)
            offset += len(data)
        if not file.is_folder and files.describe(self._top, file.name) != file:
            raise KunturError(f"{self._top / file.name} is changing. Nothing was queued.")
