"""The submit host's end: keeps the copies in the user's home, and runs commands in them."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...ipc.packing import pack, unpacker
from ...protocol.client.relay import (
    CommandResult,
    FilePiece,
    FolderFile,
    ListFolder,
    ReadFolder,
    RunCommand,
    WriteFolder,
)
from ...protocol.client.request import PROTOCOL_VERSION, SCHEDD_IS_OLDER
from ...system.programs import installed_program
from . import files

Reply = Iterator[tuple[str, object]]


def serve(connection: socket.socket) -> None:
    """Answer requests as a schedd would. They come from the user's own login, and are believed."""
    frames = unpacker()
    with connection, suppress(ConnectionError):
        while data := connection.recv(files.PIECE_BYTES):
            frames.feed(data)
            for version, name, fields in frames:
                for frame in _answer(version, name, fields):
                    connection.sendall(pack(frame))


def _answer(version: int, name: str, fields: dict[str, Any]) -> Reply:
    try:
        if version > PROTOCOL_VERSION or name not in _HANDLERS:
            yield "error", SCHEDD_IS_OLDER
        else:
            yield from _HANDLERS[name](Path.home() / "kuntur-dags" / fields.pop("folder"), **fields)
    except OSError as error:
        yield (
            "error",
            f"Cannot use {error.filename or 'a file'} on the submit host: {error.strerror}",
        )


def _list(top: Path, names: list[str] | None) -> Reply:
    found = files.list_files(top) if names is None else (files.describe(top, n) for n in names)
    yield "done", (os.path.realpath(top), list(filter(None, found)))


def _read(top: Path, wanted: list[Any]) -> Reply:
    for listed, offset in wanted:
        file = FolderFile(*listed)
        with suppress(FileNotFoundError):  # the DAG has removed it meanwhile
            for data in files.read_pieces(top, file, offset) if offset < file.size else [b""]:
                yield "part", FilePiece(file, offset, data)
                offset += len(data)
    yield "done", None


def _write(top: Path, pieces: list[Any], removed: list[str]) -> Reply:
    top.parent.mkdir(0o700, exist_ok=True)
    top.mkdir(0o700, exist_ok=True)
    for name in removed:
        (top / name).unlink(missing_ok=True)
    written = []
    for listed, offset, data in pieces:
        if (file := FolderFile(*listed)).is_folder:
            (top / file.name).mkdir(parents=True, exist_ok=True)
        elif whole := files.add_piece(top, file, offset, data):
            whole.replace(top / file.name)
            written.append(files.describe(top, file.name))
    yield "done", written


def _run(top: Path, words: list[str], variables: dict[str, str]) -> Reply:
    folder = top if top.is_dir() else Path.home()
    program = installed_program("kuntur")
    # Scripts of a DAG call Kuntur's commands, which ssh's PATH may lack.
    path = f"{os.environ.get('PATH', os.defpath)}:{os.path.dirname(program)}"
    done = subprocess.run(
        [program, *words],
        cwd=folder,
        env={**os.environ, "PWD": str(folder), "PATH": path, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    yield "done", CommandResult(done.returncode, done.stdout, done.stderr)


_HANDLERS: dict[str, Any] = {
    ListFolder.wire_name: _list,
    ReadFolder.wire_name: _read,
    WriteFolder.wire_name: _write,
    RunCommand.wire_name: _run,
}
